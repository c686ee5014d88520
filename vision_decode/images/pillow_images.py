"""A caller's Pillow image as a source."""

import io
import os
import threading

from PIL import Image

from vision_decode.errors import InvalidRequest
from vision_decode.images.appearance import as_viewed, orientation_of
from vision_decode.images.files import cause_of
from vision_decode.images.formats import format_of, opener_for
from vision_decode.images.sources import EncodedImage, RawFrame, Source, shown_name

# An unloaded image has one file position, so threads that share the image must take turns.
_LOCKS = [threading.Lock() for _ in range(61)]
_RUNS_GHOSTSCRIPT = ("EPS", "IPTC")  # IPTC wraps a file of any format


def from_pillow(image: Image.Image) -> Source:
    filename = getattr(image, "filename", None)
    name = shown_name(os.fsdecode(filename)) if filename else "the Pillow image"
    if not image.width or not image.height:
        raise InvalidRequest(f"{name} is {image.width}×{image.height}, so it has no pixels. Check how it was cropped.")
    try:
        with _LOCKS[id(image) % len(_LOCKS)]:
            if getattr(image, "tile", None):  # not loaded yet
                if image.format in _RUNS_GHOSTSCRIPT:
                    raise InvalidRequest(
                        f"{name} is an {image.format} file, whose decoding can run another program. Convert it to PNG."
                    )
                if data := _untouched_file(image, name):
                    return EncodedImage(data, name)
            image.load()
            orientation = orientation_of(image)
        return frame_of(as_viewed(image, orientation))
    except (InvalidRequest, MemoryError):
        raise
    except Exception as error:
        raise InvalidRequest(
            f"{name} cannot be loaded: it is truncated, damaged or closed ({cause_of(error)}). "
            "Open a whole copy, and keep it open for the call."
        ) from error


def frame_of(viewed: Image.Image) -> RawFrame:
    return RawFrame(viewed.tobytes(), viewed.width, viewed.height, "mono8" if viewed.mode == "L" else "rgb8")


def _untouched_file(image: Image.Image, name: str) -> bytes | None:
    """The file behind an image that was only opened. It is smaller than its pixels, and spares decoding them here."""
    file = getattr(image, "fp", None)
    if file is None or image.tell() != 0:
        return None
    position = file.tell()
    try:
        file.seek(0)
        data: bytes = file.read()
    finally:
        file.seek(position)
    try:
        fresh = opener_for(format_of(data, name), name)(io.BytesIO(data))
    except Exception:  # a format that the caller's Pillow opens and we do not
        return None
    same = (fresh.size, fresh.mode) == (image.size, image.mode) and all(
        fresh.info.get(key) == image.info.get(key) for key in ("icc_profile", "exif", "transparency")
    )
    # Asking a PNG for its orientation would load it.
    return data if same and (image.format == "PNG" or orientation_of(fresh) == orientation_of(image)) else None
