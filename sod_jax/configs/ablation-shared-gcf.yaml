# Table 2: one GCF for all stages.
#   python train.py --config ablation-shared-gcf --data DUTS-TR
# Duration and scores are not yet measured.
extends: paper
model: {context: shared}
