# @package _global_
# The same small network for the scleral spur.
defaults:
  - demo_tissues
  - override /model: heatmap_regressor
  - override /loss: heatmap_focal

data:
  landmarks: [spur]
trainer:
  max_epochs: 22
