# Table 3, row 4: FIA, SR and HA. Row 5, with GCF, is the paper config.
#   python train.py --config ablation-fia-sr-ha --data DUTS-TR
# Duration and scores are not yet measured.
extends: paper
model: {context: none}
