# The starter model's network: a narrow ResNet-18.
name: fast_unet
encoder: resnet18d
pretrained: false
encoder_options:
  channels: [32, 64, 112, 160]
  stem_width: 16
decoder: [128, 96, 48]
