# @package _global_
# Any manifest with NAME_x and NAME_y columns.
defaults:
  - override /model: heatmap_regressor
  - override /loss: heatmap_focal

data:
  augment:
    flip: false  # A landmark may be told from another only by its side.
trainer:
  steps: 1000
