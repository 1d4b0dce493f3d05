# A small model on generated scenes: no download and no data.
#   python train.py --config smoke
# Under a minute on two CPU cores, for a validation S of .96.
model: {backbone: tiny, width: 16, size: 64}
pretrained: null
data: scenes:640
batch_size: 16
steps: 300
optimizer: {name: adamw, rate: 4e-3, backbone_rate: 4e-3, warmup: 0.05, weight_decay: 0.05}
loss: bce_iou
augmentation: modern
validation: {fraction: 0.1, every: 100}
log_every: 10
checkpoint_every: 50
