# @package _global_
# `segment` for one large GPU: few, large steps, and little time on validation and checkpoints.
defaults:
  - override /model: segmenter

model:
  # Average each prediction with that of the mirrored image.
  mirror: true
network:
  decoder: [256, 128, 64]
data:
  batch_size: 32
trainer:
  graphs: true
  steps: 1200
  check_val_every_n_epoch: 32
