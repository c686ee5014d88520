"""The forms that an image takes on its way to a model, and the limit on its size."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

from vision_decode.errors import InvalidRequest, printable

MAX_PIXELS = 100_000_000
_MAX_NAME = 200


@dataclass(frozen=True)
class RawFrame:
    """Uncompressed pixels from a camera. `stride` is the bytes from one row to the next; 0 means no padding.

    `encoding` is a ROS name, such as `bgr8`, `mono16`, `yuyv`, `nv21` or `bayer_rggb8`. 16-bit samples are
    little-endian.
    """

    data: bytes
    width: int
    height: int
    encoding: str = "rgb8"
    stride: int = 0

    def __repr__(self) -> str:  # without megabytes of pixels
        return f"RawFrame(..., {self.width!r}, {self.height!r}, {self.encoding!r}, stride={self.stride!r})"


@dataclass(frozen=True)
class EncodedImage:
    data: bytes
    name: str = "the image"  # for messages

    def __repr__(self) -> str:
        return f"EncodedImage(..., {self.name!r})"


@dataclass(frozen=True)
class Picture:
    rgb: Image.Image  # upright; may be smaller than the original if `side` allowed that
    width: int  # of the upright original
    height: int


Source = EncodedImage | RawFrame
Admit = Callable[[int], None]


def cache_key(source: Source) -> bytes:
    """Equal only for the same bytes read in the same way."""
    layout = (source.width, source.height, source.encoding, source.stride) if isinstance(source, RawFrame) else ()
    digest = hashlib.sha256(f"{layout!a}\n".encode())
    digest.update(source.data)
    return digest.digest()


def check_size(name: str, size: tuple[int, int], max_pixels: int) -> None:
    width, height = size
    if width < 1 or height < 1:
        raise InvalidRequest(f"{name} is {width}×{height}, so it has no pixels. Give an image of at least 1×1.")
    if width * height > max_pixels:
        raise InvalidRequest(
            f"{name} is {width}×{height} ({width * height / 1e6:g} megapixels); the limit is {max_pixels / 1e6:g}. "
            "Resize it, or raise --max-pixels."
        )


def shown_name(name: str) -> str:
    """A caller's name as part of a one-line message, whatever it holds."""
    text = printable(name)
    return text if len(text) <= _MAX_NAME else f"{text[: _MAX_NAME // 2]}…{text[-_MAX_NAME // 2 :]}"
