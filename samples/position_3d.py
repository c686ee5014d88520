"""From a phrase to a position in metres, with a depth image and the camera's intrinsics.

python samples/position_3d.py 127.0.0.1:50051 colour.png depth.png cup --intrinsics 615 615 319.5 239.5

Both images are rectified, and the depth is aligned to the colour. It has 16 bits: millimetres, and 0 for unknown.
"""

import argparse
import os
import sys
from collections.abc import Sequence

import numpy as np
from PIL import Image

from vision_decode import Client, VisionDecodeError


def depth_near(millimetres: np.ndarray, x: float, y: float, radius: int = 2) -> float | None:
    """In metres. A median, since one pixel may be a hole or lie on an edge."""
    row, column = int(y), int(x)
    patch = millimetres[max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1]
    known = patch[patch > 0]
    return float(np.median(known)) / 1000 if known.size else None


def position(x: float, y: float, depth: float, intrinsics: Sequence[float]) -> tuple[float, float, float]:
    """In the camera's optical frame: x to the right, y down, z ahead."""
    fx, fy, cx, cy = intrinsics
    # Our pixels count from the image's corner; intrinsics count from the centre of its first pixel.
    return (x - 0.5 - cx) * depth / fx, (y - 0.5 - cy) * depth / fy, depth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("address", "colour", "depth", "phrase"):
        parser.add_argument(name)
    parser.add_argument("--intrinsics", type=float, nargs=4, required=True, metavar=("FX", "FY", "CX", "CY"))
    arguments = parser.parse_args()
    if min(arguments.intrinsics[:2]) <= 0:
        parser.error("the focal lengths FX and FY must be above 0")
    millimetres = np.asarray(Image.open(arguments.depth))
    with Client(arguments.address, api_key=os.environ.get("VISION_DECODE_API_KEY")) as vlm:
        found = vlm.point(arguments.colour, arguments.phrase, timeout=120)
    if millimetres.shape != (found.height, found.width) or millimetres.itemsize == 1:
        parser.error(f"{arguments.depth} must be 16-bit grey and {found.width}x{found.height}, like the colour image")
    for point, (x, y) in zip(found.points, found.to_pixels(), strict=True):
        if (depth := depth_near(millimetres, x, y)) is None:
            print(f"{point.label} {point.score:.2f} has no depth")
        else:
            metres = position(x, y, depth, arguments.intrinsics)
            print(f"{point.label} {point.score:.2f}", *(f"{value:.4f}" for value in metres))


if __name__ == "__main__":
    try:
        main()
    except (VisionDecodeError, OSError) as error:
        sys.exit(str(error))
