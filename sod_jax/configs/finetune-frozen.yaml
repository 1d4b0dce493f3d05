# As finetune, but only the decoder learns, from features that are computed once.
#   python train.py --config finetune-frozen --data MY_DATA
# docs/results.md has its duration and scores on a shifted task.
extends: finetune
freeze_encoder: true
batch_size: 2
optimizer: {rate: 1e-3}
validation: {every: 50}
checkpoint_every: 50
