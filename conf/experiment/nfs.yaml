# @package _global_
# iKey's baseline without vessel features, on crops of the nerve head.
defaults:
  - override /model: siamese_verifier
  - override /network: frozen_embedder
  - override /loss: contrastive

model:
  target_fmr: 0.001
data:
  size: [224, 224]
  channels: 3
  batch_size: 32
  augment:  # Contrast alone, anew for each image and epoch.
    {flip: false, rotate: 0, shift: 0, scale: [1, 1], stretch: 0, warp: 0,
     gamma: 0.4, gain: 0, colour: 0, blur: 0, noise: 0}
trainer:
  max_epochs: 20
