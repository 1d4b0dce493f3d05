# Adapt a trained model to your own masks, from 20 pairs up. --init chooses another model.
#   python train.py --config finetune --data MY_DATA
# docs/results.md has its duration and scores on a shifted task.
init: default
batch_size: 4
steps: 100
optimizer: {name: adamw, rate: 3e-4, backbone_rate: 1e-5, warmup: 0.1, weight_decay: 0.05}
loss: bce_iou
augmentation: modern
freeze_batch_norm: true
validation: {fraction: 0.15, every: 25}
log_every: 5
checkpoint_every: 25
