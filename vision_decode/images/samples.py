"""Arrays of any sample type as 8-bit images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_OVERSHOOT = 0.25  # resampling leaves floats a little outside their range


def image_from_samples(samples: NDArray[Any]) -> Image.Image:
    """`samples`: [y, x] or [y, x, channels], for grey, grey and alpha, RGB or RGBA."""
    if samples.ndim == 2 or samples.shape[2] == 1:
        return Image.fromarray(eight_bit(samples.reshape(samples.shape[:2])))
    if samples.shape[2] == 3 or samples.dtype == np.uint8:
        return Image.fromarray(eight_bit(samples))
    # Alpha's range says nothing about that of the colours.
    return Image.fromarray(np.dstack([eight_bit(samples[..., :-1]), eight_bit(samples[..., -1])]))


def eight_bit(samples: NDArray[Any]) -> NDArray[np.uint8]:
    if samples.dtype == np.uint8:
        return np.ascontiguousarray(samples)
    if samples.dtype.kind == "b":
        return np.where(samples, np.uint8(255), np.uint8(0))
    if samples.dtype.kind == "u" and samples.itemsize == 2:
        return np.ascontiguousarray(samples >> 8, np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):
        values = samples.astype(np.float32)
        black, white = _range(values, whole=samples.dtype.kind != "f")
        values -= black
        values *= 255 / (white - black)
    np.nan_to_num(values, copy=False)
    return np.ascontiguousarray(np.rint(values.clip(0, 255, out=values), out=values), np.uint8)


def _range(values: NDArray[np.float32], whole: bool) -> tuple[float, float]:
    """Black and white for a type that fixes neither: the usual range that the values fill, or else their own."""
    finite = np.isfinite(values)
    low, high = float(values.min(initial=0, where=finite)), float(values.max(initial=0, where=finite))
    usual = [(-1, 255), (4095, 65535)] if whole else [(-1, 1), (15, 255), (4095, 65535)]
    for least_peak, white in usual:
        margin = 0 if whole else white * _OVERSHOOT
        if low >= -margin and least_peak < high <= white + margin:
            return 0, white
    return low, high
