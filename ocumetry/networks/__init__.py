"""Plain torch networks. Importing this package registers them.

A dense network maps (B, channels, H, W) to (B, maps, H, W) logits. In training it may give a list
of such tensors, final output first, and each is supervised. An embedder gives (B, dimensions).
"""

import sys

# timm imports wandb wherever that is installed, for a training script that we do not use.
if _hidden := "wandb" not in sys.modules:
    sys.modules["wandb"] = None  # type: ignore[assignment]
try:
    from ocumetry.networks import asm_net, embedder, fast_unet, fine_unet, graticule, smp
finally:
    if _hidden:
        del sys.modules["wandb"]

__all__ = ["asm_net", "embedder", "fast_unet", "fine_unet", "graticule", "smp"]
