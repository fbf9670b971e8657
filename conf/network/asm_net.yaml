name: asm_net
pretrained: true
refiner: true
deep_supervision: true
# Keep few activations and compute the rest again: the same model in a fraction of the memory.
recompute: false
