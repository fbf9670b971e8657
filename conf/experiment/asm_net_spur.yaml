# @package _global_
# The paper's second network: the same recipe, with a heatmap of the scleral spur as its target.
defaults:
  - asm_net_tissues
  - override /model: heatmap_regressor
  - override /loss: heatmap_focal

data:
  landmarks: [spur]
  sigma: 4.0
