# MobileNetV4-small with a narrow decoder: under 5 MB with `sod export --int8`.
#   python train.py --config mobile --data DUTS-TR
# Duration and scores are not yet measured.
extends: fast
model: {backbone: mobilenetv4-small, width: 48}
epochs: 60
optimizer: {rate: 2e-3, backbone_rate: 5e-4}
