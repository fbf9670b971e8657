# @package _global_
# The shipped `nerve_head` model: the larger vessels and the disc in a crop, however poor it is.
defaults:
  - override /model: segmenter
  - override /network: fine_unet
  - override /loss: ce  # Dice would make it sure of vessels that it cannot see.

network:
  widths: [32, 48, 64, 80, 96]
  brightness: true
model:
  optimizer:
    lr: 0.004
data:
  classes: [vessel, disc]
  size: [128, 128]
  channels: 3
  batch_size: 16
  augment:
    rotate: 30
    shift: 0.07
    scale: [0.82, 1.25]
    stretch: 0.06
    warp: 0.015
    gamma: 0.5
    gain: 0.4
    colour: 0.3
    blur: 0.5
    noise: 0
  capture:
    haze: 0.93
    shade: 0.9
    glare: 0.9
    defocus: 2.6
    grain: 0.025
    aperture: [0.45, 1.1]
    aperture_share: 0.2
trainer:
  steps: 8000
  check_val_every_n_epoch: 4
