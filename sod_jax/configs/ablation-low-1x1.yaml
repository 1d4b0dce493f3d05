# FIA compresses the low features with a 1x1 convolution, as the paper's text says.
#   python train.py --config ablation-low-1x1 --data DUTS-TR
# Duration and scores are not yet measured.
extends: paper
model: {low_kernel: 1}
