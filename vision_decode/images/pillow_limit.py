"""Puts the caller's pixel limit in the place of Pillow's, for one decoding.

Pillow's decoders apply a limit of the whole process, which is not ours to change. It still holds for other code.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from PIL import Image

Check = Callable[[tuple[int, int]], None]

_MOST_OF_AVIF = 16384**2  # libavif takes no higher limit
_own: ContextVar[Check | None] = ContextVar("pixel_check", default=None)
_pillows = Image._decompression_bomb_check


def _check(size: tuple[int, int], **options: Any) -> None:
    if own := _own.get():
        return own((max(size[0], 1), max(size[1], 1)))  # a part, such as a GIF's frame, may be empty
    return _pillows(size, **options)


Image._decompression_bomb_check = _check


@contextmanager
def checked_by(check: Check) -> Iterator[None]:
    token = _own.set(check)
    try:
        yield
    finally:
        _own.reset(token)


def limit_avif(image: Any, max_pixels: int) -> None:
    """Since 13.1, Pillow hands its AVIF decoder half of its own limit, which is less than a phone's 48 megapixels."""
    get_frame, most = image._decoder.get_frame, min(max_pixels, _MOST_OF_AVIF)
    image._decoder = SimpleNamespace(get_frame=lambda frame, *limit: get_frame(frame, *[most] * len(limit)))
