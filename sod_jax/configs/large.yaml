# DINOv2-base at 448 pixels, for accuracy before speed.
#   python train.py --config large --data DUTS-TR
# Duration and scores are not yet measured.
extends: fast
model: {backbone: dinov2-base, size: 448}
epochs: 10
optimizer: {backbone_rate: 4e-5, layer_decay: 0.85}
