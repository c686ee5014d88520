"""Decoding an image file's bytes. Its format is told by content, and its size checked before any pixel is read.

Only the decoders named here ever see a file. `Image.open` would try all of Pillow's, one of which runs Ghostscript.
"""

import io
import struct
from collections.abc import Callable
from importlib import import_module
from typing import IO, cast

import numpy as np
from PIL import Image, ImageFile, TiffImagePlugin

from vision_decode.errors import InvalidRequest
from vision_decode.images.appearance import NARROW, as_viewed, image_from_samples, orientation_of, upright_size
from vision_decode.images.pillow_limit import checked_by, limit_avif
from vision_decode.images.sources import Admit, EncodedImage, Picture, check_size, shown_name

Opener = Callable[[IO[bytes]], ImageFile.ImageFile]

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"}
    | {".avif", ".heic", ".heif", ".hif"}
)
HEAD_BYTES = 256  # enough to tell the format

_SIGNATURES = {
    "JPEG": (b"\xff\xd8\xff",),
    "PNG": (b"\x89PNG\r\n\x1a\n",),
    "GIF": (b"GIF87a", b"GIF89a"),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
}
_BRANDS = {  # AVIF first: its files carry HEIF's general brands too
    "AVIF": {b"avif", b"avis"},
    "HEIC": {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1"},
}
_BMP_HEADER_SIZES = (12, 40, 52, 56, 64, 108, 124)
_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "WebP": "WebP", "GIF": "Gif", "BMP": "Bmp", "TIFF": "Tiff", "AVIF": "Avif"}
_READABLE = f"{', '.join(_PLUGINS)} or HEIC"

_STRIPS, _TILES = (273, 279), (324, 325)  # the tags of their offsets and lengths


def format_of(data: bytes, name: str) -> str:
    if not data:
        raise InvalidRequest(f"{name} is empty (0 bytes). Give a {_READABLE} image.")
    for kind, signatures in _SIGNATURES.items():
        if data.startswith(signatures):
            return kind
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "WebP"
    if data.startswith(b"BM") and int.from_bytes(data[14:18], "little") in _BMP_HEADER_SIZES:
        return "BMP"
    if data[4:8] == b"ftyp":
        end = min(int.from_bytes(data[:4], "big"), HEAD_BYTES)
        brands = {data[start : start + 4] for start in range(8, end, 4)}
        for kind, known in _BRANDS.items():
            if brands & known:
                return kind
    raise InvalidRequest(f"{name} is not an image in a supported format. Give a {_READABLE} image.")


def opener_for(kind: str, name: str) -> Opener:
    """What reads the header of a file of this format."""
    try:
        if kind == "HEIC":
            # Not registered with Pillow, which would change `Image.open` for the whole program.
            opener = import_module("pi_heif").HeifImageFile
        else:
            plugin = import_module(f"PIL.{_PLUGINS[kind]}ImagePlugin")
            if not getattr(plugin, "SUPPORTED", True):
                raise ImportError(kind)
            opener = getattr(plugin, f"{_PLUGINS[kind]}ImageFile")
    except ImportError:
        package = "pi-heif" if kind == "HEIC" else "pillow"
        raise InvalidRequest(
            f"{name} is in {kind} format, which this installation cannot decode. "
            f"Run `pip install --upgrade {package}`, or convert it to JPEG or PNG."
        ) from None
    return cast(Opener, opener)


def decode_file(file: EncodedImage, side: int | None, max_pixels: int, admit: Admit = lambda _: None) -> Picture:
    name = shown_name(file.name)
    kind = format_of(file.data, name)
    try:
        with checked_by(lambda size: check_size(name, size, max_pixels)):
            image, orientation, size = _load(file.data, kind, name, side, max_pixels, admit)
            viewed = as_viewed(image, orientation, side)
    except (InvalidRequest, MemoryError):
        raise
    except Exception as error:  # decoders raise nearly every type on bad data
        raise InvalidRequest(
            f"{name} is a truncated or damaged {kind} file ({cause_of(error)}). Copy or export it again."
        ) from error
    rgb = viewed.convert("RGB") if viewed is image or viewed.mode != "RGB" else viewed
    rgb.info = {}  # the profile and orientation are spent: saving them again would apply them twice
    return Picture(rgb, *upright_size(size, orientation))


def cause_of(error: Exception) -> str:
    return " ".join(str(error).split())[:120].rstrip(".") or type(error).__name__


def _load(
    data: bytes, kind: str, name: str, side: int | None, max_pixels: int, admit: Admit
) -> tuple[Image.Image, int, tuple[int, int]]:
    """The first picture in the file, its orientation, and its size before any shrinking."""
    if kind == "TIFF" and not _pillow_reads_tiff(data):
        page, orientation = _load_with_tifffile(data, name, max_pixels, admit)
        return page, orientation, page.size
    # Merely opening an animation can fill a canvas of the size that it claims.
    if kind == "PNG" and data[12:16] == b"IHDR":
        check_size(name, struct.unpack_from(">II", data, 16), max_pixels)
    if kind == "GIF" and all(canvas := struct.unpack_from("<HH", data, 6)):
        check_size(name, canvas, max_pixels)

    image = opener_for(kind, name)(io.BytesIO(data))
    size = image.size
    check_size(name, size, max_pixels)
    if kind == "AVIF":
        limit_avif(image, max_pixels)
    if kind == "JPEG" and side:
        image.draft(image.mode, (side, side))
    admit(image.width * image.height)
    image.load()
    if kind == "PNG":
        _rescale_transparent_colour(image, bits=data[24])
    deep = (kind == "PNG" and data[24] == 16) or (kind == "TIFF" and 16 in getattr(image, "tag_v2", {}).get(258, ()))
    if deep and image.mode in ("RGB", "RGBA") and "transparency" not in image.info:
        _read_all_bits(image, data)
    return image, orientation_of(image), size if kind == "JPEG" else image.size


def _read_all_bits(image: Image.Image, data: bytes) -> None:
    """Pillow keeps only the high byte of a 16-bit colour, which is too little of a picture with a narrow range."""
    low, high = np.percentile(np.asarray(image.resize((256, 256), Image.Resampling.NEAREST))[..., :3], [1, 99])
    if high - low < NARROW * 256:
        import cv2

        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        bgr = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        if bgr is not None and bgr.shape[:2] == image.size[::-1]:
            image.paste(Image.merge(image.mode, [*image_from_samples(bgr[..., ::-1]).split(), *image.split()[3:]]))


def _rescale_transparent_colour(png: Image.Image, bits: int) -> None:
    """Pillow brings the pixels to 8 bits, but leaves this colour at the file's depth."""
    key = png.info.get("transparency")
    if png.mode == "L" and isinstance(key, int) and key < 2**bits:
        png.info["transparency"] = key * 255 // (2**bits - 1)
    elif png.mode == "RGB" and isinstance(key, tuple) and bits == 16:
        png.info["transparency"] = tuple(value >> 8 for value in key)


class _Truncated(Exception):
    """Not an `OSError`, which Pillow would turn into a warning."""


class _StrictReader(io.BytesIO):
    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if size is not None and len(data) < size:
            raise _Truncated("its tags run past the end of the file")
        return data


def _pillow_reads_tiff(data: bytes) -> bool:
    """Raises if the file is cut short, before Pillow and libtiff print their own complaints about that."""
    if data.startswith(b"MM\0+"):  # Pillow misreads the header of a big-endian BigTIFF
        return False
    try:
        image = TiffImagePlugin.TiffImageFile(_StrictReader(data))
    except SyntaxError:
        return False
    if image.info.get("compression") != "raw":  # some writers overstate the length of raw strips
        for offsets, lengths in (_STRIPS, _TILES):
            pieces = zip(image.tag_v2.get(offsets, ()), image.tag_v2.get(lengths, ()), strict=False)
            if any(offset + length > len(data) for offset, length in pieces):
                raise _Truncated("its pixels run past the end of the file")
    planar, bits = image.tag_v2.get(284) == 2, image.tag_v2.get(258, (1,))
    return not (planar and len(bits) > 1 and bits[0] > 8 and image.info.get("compression") == "raw")  # it garbles those


def _load_with_tifffile(data: bytes, name: str, max_pixels: int, admit: Admit) -> tuple[Image.Image, int]:
    """The first page and its orientation. For float colour, 16- and 64-bit floats and the like."""
    unsupported = f"{name} is a kind of TIFF that cannot be decoded here"
    try:
        import tifffile
    except ImportError:
        raise InvalidRequest(f"{unsupported}. Run `pip install tifffile`, or convert it to PNG.") from None
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        check_size(name, (page.imagewidth, page.imagelength), max_pixels)
        if page.is_tiled:
            check_size(f"a tile of {name}", (page.tilewidth, page.tilelength), max_pixels)
        channels = {0: (1,), 1: (1, 2, 3, 4), 2: (3, 4)}.get(page.photometric, ())
        real = page.dtype is not None and page.dtype.kind in "buif"
        if page.samplesperpixel not in channels or page.imagedepth != 1 or page.tiledepth != 1 or not real:
            raise InvalidRequest(f"{unsupported}: it is neither grey nor RGB. Convert it to PNG.")
        if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor not in tifffile.TIFF.UNPREDICTORS:
            raise InvalidRequest(f"{unsupported}. Run `pip install imagecodecs`, or convert it to PNG.")
        admit(page.imagewidth * page.imagelength)
        samples = page.asarray(maxworkers=1)
        image = image_from_samples(np.moveaxis(samples, 0, -1) if page.axes.startswith("S") else samples)
        if page.photometric == 0:  # white is zero
            image = image.point(range(255, -1, -1))
        image.info["icc_profile"] = page.tags.valueof("InterColorProfile")
        orientation = int(page.tags.valueof("Orientation", 1))
        return image, orientation if 1 <= orientation <= 8 else 1
