# @package _global_
# The shipped `embedding` model, on the vessels.csv that `ocumetry onh crop` writes.
defaults:
  - override /model: siamese_verifier
  - override /network: embedder
  - override /loss: angular_margin

network:
  encoder: resnet10t
  pretrained: false
  encoder_options:
    channels: [48, 96, 128, 160]
    stem_width: 24
loss:
  margin: 0.25
  scale: 24
model:
  target_fmr: 0.0005
  optimizer:
    lr: 0.004
data:
  size: [64, 64]
  channels: 1
  batch_size: 128
  augment:
    flip: false  # A mirrored eye is not the same eye.
    rotate: 22
    shift: 0.035
    scale: [0.82, 1.22]
    stretch: 0.05
    warp: 0.012
    gamma: 0.5
    gain: 0.8
    colour: 0
    blur: 0.7
    noise: 0.02
trainer:
  steps: 4000
