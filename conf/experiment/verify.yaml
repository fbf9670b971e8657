# @package _global_
# Any manifest with an `eye` column and repeated photos.
defaults:
  - override /model: siamese_verifier
  - override /network: embedder
  - override /loss: contrastive

data:
  pixels: 16384
  batch_size: 32
  augment:
    flip: false  # A mirrored eye is not the same eye.
    rotate: 12
    shift: 0.06
    scale: [0.85, 1.18]
    stretch: 0.03
    warp: 0.005
    colour: 0.25
trainer:
  steps: 800
