"""Between outlines, as (N, 2) arrays of x and y in pixels, and masks."""

from typing import Any

import cv2
import numpy as np
from contourpy import contour_generator

from ocumetry.arrays import Array


def fill(outline: Array, shape: tuple[int, int]) -> Array:
    """The (H, W) booleans of the pixels whose centres lie in an outline given in pixels.

    Unlike OpenCV's fill this adds no rim, so neighbours that share a border share no pixel.
    """
    start, end = outline, np.roll(outline, -1, axis=0)
    first, last = np.sort(np.ceil([start[:, 1], end[:, 1]]).clip(0, shape[0]).astype(int), axis=0)
    counts = last - first
    edge = np.repeat(np.arange(len(outline)), counts)
    row = np.arange(len(edge)) + (last - np.cumsum(counts))[edge]
    (x0, y0), (x1, y1) = start[edge].T, end[edge].T
    column = np.ceil(x0 + (row - y0) * (x1 - x0) / (y1 - y0)).clip(0, shape[1]).astype(int)
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (row, column), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def trace(region: Array, smoothing: float) -> Array:
    """The longest outline of an (H, W) boolean region, below the pixel.

    It follows the half level of the region blurred by `smoothing` pixels, which leaves a straight
    border where it was and gives two touching regions the same line.
    """
    left, top, width, height = cv2.boundingRect(region.astype(np.uint8))
    margin = round(4 * smoothing) + 1
    corner = np.maximum((left - margin, top - margin), 0)
    near = region[corner[1] : top + height + margin, corner[0] : left + width + margin]
    soft = cv2.GaussianBlur(
        near.astype(np.float32), (0, 0), smoothing, borderType=cv2.BORDER_REPLICATE
    )
    loops: Any = contour_generator(z=np.pad(soft, 1)).lines(0.5)
    return np.asarray(max(loops, key=len, default=np.empty((1, 2)))[:-1] - 1 + corner)
