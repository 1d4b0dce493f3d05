# Table 3, row 2: the baseline with FIA.
#   python train.py --config ablation-fia --data DUTS-TR
# Duration and scores are not yet measured.
extends: paper
model: {refinement: false, head_attention: false, context: none}
