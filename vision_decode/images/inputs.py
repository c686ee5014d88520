"""Whatever a caller passes as an image, turned into a source."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vision_decode.errors import InvalidRequest
from vision_decode.images.appearance import as_viewed
from vision_decode.images.formats import HEAD_BYTES, format_of
from vision_decode.images.frames import checked_frame
from vision_decode.images.pillow_images import frame_of, from_pillow
from vision_decode.images.samples import image_from_samples
from vision_decode.images.sources import EncodedImage, RawFrame, Source, shown_name

ImageInput = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any] | RawFrame | EncodedImage

_URL = re.compile(r"[a-z][a-z0-9+.-]+://|data:", re.IGNORECASE)


def read_source(image: ImageInput) -> Source:
    """The form that is hashed and sent. Opens paths, decodes no file."""
    if isinstance(image, EncodedImage):
        return image
    if isinstance(image, RawFrame):
        return checked_frame(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return EncodedImage(bytes(image))
    if isinstance(image, str | os.PathLike):
        return _from_path(os.fsdecode(image))
    if isinstance(image, Image.Image):
        return from_pillow(image)
    if isinstance(image, np.ndarray):
        return _from_array(np.asarray(image))
    raise InvalidRequest(
        "the image must be a path, a file's bytes, a Pillow image, a NumPy array or a RawFrame, "
        f"not {type(image).__name__}."
    )


def _from_path(path: str) -> EncodedImage:
    if not path:
        raise InvalidRequest("the image's path is empty. Give the path of an image file.")
    name = shown_name(path)
    try:
        with Path(path).open("rb") as file:
            head = file.read(HEAD_BYTES)
            format_of(head, name)  # before a video of many gigabytes is read whole
            return EncodedImage(head + file.read(), name)
    except InvalidRequest:
        raise
    except (OSError, ValueError) as error:
        if _URL.match(path):
            raise InvalidRequest(f"cannot read {name}: URLs are not fetched. Pass the image's bytes or path.") from None
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on an over-long name)
            raise InvalidRequest(
                f"{name} is a folder, not an image. Name a file in it, or use `vision-decode batch`."
            ) from None
        cause = error.strerror if isinstance(error, OSError) else "not a valid path"
        raise InvalidRequest(f"cannot read {name}: {cause}. Check the path.") from None


def _from_array(array: NDArray[Any]) -> RawFrame:
    if array.dtype.kind not in "buif":
        raise InvalidRequest(f"the image array holds {array.dtype.name} values. Give integers or floats.")
    if not array.size:
        raise InvalidRequest(f"the image array has shape {array.shape}, so it has no pixels. Check how it was cropped.")
    if array.ndim != 2 and not (array.ndim == 3 and array.shape[2] <= 4):
        channels_first = array.ndim == 3 and array.shape[0] <= 4
        raise InvalidRequest(
            f"the image array has shape {array.shape}. Give (height, width) or (height, width, 1 to 4 channels)"
            + (": try array.transpose(1, 2, 0)." if channels_first else ".")
        )
    if array.dtype == np.uint8 and array.shape[2:] == (3,):  # the usual case needs only one copy
        return RawFrame(array.tobytes(), array.shape[1], array.shape[0])
    return frame_of(as_viewed(image_from_samples(array), orientation=1))
