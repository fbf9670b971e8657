# @package _global_
# `segment` for a few minutes of one large GPU: a stronger encoder, and stronger augmentation.
defaults:
  - override /model: segmenter

model:
  mirror: true
  optimizer:
    lr: 0.0005
network:
  encoder: convnext_tiny
  encoder_options:
    drop_path_rate: 0.2
  decoder: [256, 128, 64]
data:
  batch_size: 32
  augment:
    rotate: 25
    scale: [0.75, 1.33]
    warp: 0.035
trainer:
  graphs: true
  steps: 8000
