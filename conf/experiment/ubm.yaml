# @package _global_
# Tissues and spur in one network, which is all that `ubm measure` needs.
defaults:
  - override /model: joint

data:
  classes: [cornea, iris, ciliary_body]
  landmarks: [spur]
  channels: 1
