# @package _global_
# Any manifest with masks.
defaults:
  - override /model: segmenter
