# @package _global_
# The shipped `vessels` model: every vessel of a whole fundus photo. Trained on HRF.
defaults:
  - override /model: segmenter
  - override /network: fine_unet

model:
  optimizer:
    lr: 0.005
data:
  classes: [vessel]
  size: [779, 1168]
  channels: 3
  patch: [122, 122]  # Padded to 128 as the whole image is, so that it learns that edge too.
  batch_size: 15
  augment:
    flip: false
    rotate: 20
    shift: 0.02
    scale: [0.9, 1.25]
    warp: 0.005
    colour: 0.2
    blur: 0.5
    noise: 0.004
trainer:
  steps: 7000
  check_val_every_n_epoch: 500
