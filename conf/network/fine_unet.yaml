name: fine_unet
# One width for each halving, from 1/2 scale down.
widths: [32, 48, 64, 96]
# Also show it the image itself, beside its local contrast. Not for training on patches.
brightness: false
