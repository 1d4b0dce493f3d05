# The bundled model's recipe: DINOv2-small. docs/model-card.md has the bundled weights' scores.
#   python train.py --config default --data DUTS-TR
# Duration and scores of a run with this code are not yet measured.
extends: fast
model: {backbone: dinov2-small, size: 384}
epochs: 12
optimizer: {backbone_rate: 2e-5}
