name: embedder
encoder: resnet18
pretrained: true
dimensions: 128
