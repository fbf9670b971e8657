# last.ckpt is written after each validation, and after any epoch that ends this long after it.
checkpoint_seconds: 60
# Stop after this many validations without a better score.
patience: null
# How many validation images to send to W&B, with their overlays.
pictures: 0
