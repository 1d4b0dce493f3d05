# GCPANet as published. It trains on every pair, and its final weights are the result.
#   python train.py --config paper --data DUTS-TR
# It takes 8 minutes on an H100, and scores S .890 on DUTS-TE and .927 on ECSSD.
# To tune, add --set validation.fraction=0.05.
model: {backbone: resnet50, width: 256, size: 320}
batch_size: 32
epochs: 30
optimizer: {name: sgd, rate: 0.05, backbone_rate: 0.005, warmup: 0.5, weight_decay: 5e-4}
loss: bce
augmentation: paper
validation: {fraction: 0, every: 2000}
checkpoint_every: 2000
