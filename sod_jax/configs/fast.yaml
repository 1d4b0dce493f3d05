# ResNet-50 with a quarter of the decoder's width, and the modern recipe.
#   python train.py --config fast --data DUTS-TR
# Duration and scores are not yet measured.
extends: paper
model: {width: 64}
optimizer: {name: adamw, rate: 1e-3, backbone_rate: 1e-4, warmup: 0.05, weight_decay: 0.05}
loss: bce_iou
augmentation: modern
