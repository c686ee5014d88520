"""Image intake: the one place where any entry point's image becomes upright RGB."""

import hashlib
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from vision_decode.errors import InvalidRequest

MAX_PIXELS = 100_000_000


@dataclass(frozen=True)
class RawFrame:
    """Uncompressed pixels from a camera. `stride` is the bytes from one row to the next; 0 means no padding."""

    data: bytes
    width: int
    height: int
    encoding: str = "rgb8"
    stride: int = 0


@dataclass(frozen=True)
class EncodedImage:
    data: bytes
    name: str = "the image"  # for messages


@dataclass(frozen=True)
class Picture:
    rgb: Image.Image  # upright; may be smaller than the original if `side` allowed that
    width: int  # of the upright original
    height: int


Source = EncodedImage | RawFrame
ImageInput = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any] | RawFrame | EncodedImage


def read_source(image: ImageInput) -> Source:
    """The form that is hashed and sent. Opens paths, decodes no file."""
    if isinstance(image, EncodedImage | RawFrame):
        return image
    if isinstance(image, bytes):
        return EncodedImage(image)
    if isinstance(image, str | os.PathLike):
        try:
            return EncodedImage(Path(image).read_bytes(), str(image))
        except OSError as error:
            raise InvalidRequest(f"cannot read {image}: {error.strerror}") from None
    rgb = (Image.fromarray(image) if isinstance(image, np.ndarray) else image).convert("RGB")
    return RawFrame(rgb.tobytes(), rgb.width, rgb.height)


def cache_key(source: Source) -> bytes:
    layout = (source.width, source.height, source.encoding, source.stride) if isinstance(source, RawFrame) else ()
    return repr(layout).encode() + hashlib.sha256(source.data).digest()


def decode(source: Source, *, side: int | None = None, max_pixels: int = MAX_PIXELS) -> Picture:
    """`side`: the caller needs no more than this many pixels on either side, so decoding may shrink to it."""
    if isinstance(source, RawFrame):
        return Picture(Image.frombytes("RGB", (source.width, source.height), source.data), source.width, source.height)
    try:
        rgb = ImageOps.exif_transpose(Image.open(io.BytesIO(source.data))).convert("RGB")
    except OSError:
        raise InvalidRequest(f"{source.name} is not a readable image") from None
    return Picture(rgb, rgb.width, rgb.height)
