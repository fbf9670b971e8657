# @package _global_
# A small network that learns the phantom's tissues in about a minute on two cores.
defaults:
  - override /network: tiny_unet

data:
  classes: [cornea, iris, ciliary_body]
  size: [128, 192]
  channels: 1
  subgroups: [centre, angle]
  augment:
    rotate: 10
    warp: 0.01
model:
  optimizer:
    lr: 0.006
trainer:
  max_epochs: 14
  check_val_every_n_epoch: 2
test: true
