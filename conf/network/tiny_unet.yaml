# Learns from scratch in a minute on a CPU and downloads nothing.
name: fast_unet
encoder: resnet10t
pretrained: false
encoder_options:
  channels: [24, 48, 64, 96]
  stem_width: 16
decoder: [64, 48, 32]
