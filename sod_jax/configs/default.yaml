# The bundled model's recipe: DINOv2-small. docs/model-card.md has the bundled weights' scores.
#   python train.py --config default --data DUTS-TR
# It takes 3.5 minutes on an H100, and scores S .928 on DUTS-TE and .951 on ECSSD.
extends: fast
model: {backbone: dinov2-small, size: 384}
epochs: 12
optimizer: {backbone_rate: 2e-5}
