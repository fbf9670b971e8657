name: frozen_embedder
encoder: resnet50
pretrained: true
hidden: 512
dimensions: 128
