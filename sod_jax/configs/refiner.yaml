# The edge refiner, on patches that are generated from a dataset. It needs no GPU.
#   python train.py --config refiner --data DUTS-TR
# docs/model-card.md has the bundled refiner's duration and scores.
model: {task: edges, size: 96}
pretrained: null
teacher: default
patches: 6
batch_size: 16
steps: 26000
optimizer: {name: adamw, rate: 3e-3, schedule: linear, warmup: 0.02, weight_decay: 0.02}
loss: matting
augmentation: patch
validation: {fraction: 0.02, every: 3000}
log_every: 100
checkpoint_every: 1000
