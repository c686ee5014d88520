"""Bilinear demosaicing."""

import numpy as np
from numpy.typing import NDArray


def demosaic(mosaic: NDArray[np.uint8], pattern: str) -> NDArray[np.uint8]:
    """[y, x] to [y, x, rgb]. `pattern` names the colours of the top left 2×2 cell, row by row: `rggb`."""
    height, width = mosaic.shape
    padded = np.pad(mosaic, 1, mode="reflect").astype(np.uint16)  # reflecting keeps the pattern's phase
    rgb = np.empty((height, width, 3), np.uint8)
    for y, x in np.ndindex(2, 2):
        for channel, colour in enumerate("rgb"):
            around = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if _colour(pattern, y + dy, x + dx) == colour]
            if (0, 0) in around:
                around = [(0, 0)]
            total = sum(padded[1 + y + dy : 1 + height + dy : 2, 1 + x + dx : 1 + width + dx : 2] for dy, dx in around)
            rgb[y::2, x::2, channel] = (total + len(around) // 2) // len(around)
    return rgb


def _colour(pattern: str, y: int, x: int) -> str:
    return pattern[y % 2 * 2 + x % 2]
