name: smp
arch: unet
encoder: resnet18
pretrained: true
