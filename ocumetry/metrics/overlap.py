"""Overlap of two boolean regions."""

import numpy as np

from ocumetry.arrays import Array


def iou(first: Array, second: Array) -> float:
    """NaN where both are empty."""
    union = np.count_nonzero(first | second)
    return float(np.count_nonzero(first & second) / union) if union else np.nan
