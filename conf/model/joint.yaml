defaults:
  - heatmap_regressor

name: joint
# The `loss` group is for the masks. This one is added for the landmarks.
heatmap_loss:
  name: heatmap_focal
heatmap_weight: 0.25
optimizer:
  lr: 0.002
