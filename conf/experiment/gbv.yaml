# @package _global_
# iKey's graticule method, on the vessels.csv that `ocumetry onh crop` writes.
defaults:
  - override /model: siamese_verifier
  - override /network: graticule
  - override /loss: contrastive

model:
  target_fmr: 0.001
data:
  size: [128, 128]
  channels: 1
  batch_size: 64
  augment:  # Micro-shifts alone, one for each image and epoch.
    {flip: false, rotate: 0, shift: 0.015, scale: [1, 1], stretch: 0, warp: 0,
     gamma: 0, gain: 0, colour: 0, blur: 0, noise: 0}
trainer:
  max_epochs: 20
