choices:
  experiment: segment
  logger: csv
  callbacks: default
  trainer: default
  loss: dice_ce
  network: tiny_unet
  model: segmenter
  data: default
seed: 0
out: /data/run-1
init: null
test: true
plugins: []
parallel: null
tune:
  trials: 20
  prune: true
data:
  manifest: /data/scans/manifest.csv
  classes:
  - cornea
  - iris
  - ciliary_body
  landmarks: null
  subgroups: null
  size:
  - 64
  - 64
  pixels: 65536
  channels: null
  fit: pad
  crop: null
  sigma: 2.0
  batch_size: 8
  split:
    seed: 0
    from_manifest: true
    val: 0.15
    test: 0.15
    stratify: null
    folds: 5
    fold: null
    holdout: null
  augment:
    flip: true
    rotate: 20.0
    shift: 0.08
    scale:
    - 0.8
    - 1.25
    stretch: 0.08
    warp: 0.025
    gamma: 0.4
    gain: 0.3
    colour: 0.08
    blur: 1.0
    noise: 0.05
model:
  name: segmenter
  optimizer:
    name: adamw
    lr: 0.03
    weight_decay: 0.05
    schedule: cosine
network:
  name: fast_unet
  encoder: resnet10t
  pretrained: false
  encoder_options:
    channels:
    - 4
    - 4
    - 4
    - 4
    stem_width: 4
  decoder:
  - 4
  - 4
  - 8
loss:
  name: dice_ce
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: 32
  compile: false
  max_epochs: 60
  steps: 1500
  check_val_every_n_epoch: 30
callbacks:
  checkpoint_seconds: 60.0
  patience: null
  pictures: 0
logger:
  name: csv
  mode: offline
  project: null
  entity: null
  group: null
  tags: []
