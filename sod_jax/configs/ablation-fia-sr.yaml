# Table 3, row 3: FIA and SR.
#   python train.py --config ablation-fia-sr --data DUTS-TR
# Duration and scores are not yet measured.
extends: paper
model: {head_attention: false, context: none}
