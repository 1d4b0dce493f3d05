# Table 3, row 1: the U-Net baseline.
#   python train.py --config ablation-baseline --data DUTS-TR
# Duration and scores are not yet measured.
extends: paper
model: {aggregation: concat, refinement: false, head_attention: false, context: none}
