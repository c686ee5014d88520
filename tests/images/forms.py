"""One photo in every form that is read, written by libraries' encoders or from the formats' definitions."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import tifffile
from PIL import Image, ImageCms

from vision_decode.images import decode, read_source


def seen(image, **options):
    return np.asarray(decode(read_source(image), **options).rgb)


def distance(a, b):
    a, b = np.asarray(a, float), np.asarray(b, float)
    assert a.shape == b.shape
    return np.abs(a - b).mean()


def saved(image, format, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def heic(image, **options):
    file = io.BytesIO()
    pillow_heif.from_pillow(image).save(file, quality=80, enc_params={"preset": "ultrafast"}, **options)
    return file.getvalue()


def png(width, height, bits, colour_type, rows, **chunks):
    parts = {"IHDR": struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0), **chunks}
    parts |= {"IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)), "IEND": b""}
    bodies = [name.encode() + data for name, data in parts.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)) for body in bodies
    )


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def stored_as(upright, orientation):
    """From EXIF's table of where the stored row 0 and column 0 lie in the upright picture."""
    row_0, column_0 = {
        1: ("top", "left"),
        2: ("top", "right"),
        3: ("bottom", "right"),
        4: ("bottom", "left"),
        5: ("left", "top"),
        6: ("right", "top"),
        7: ("right", "bottom"),
        8: ("left", "bottom"),
    }[orientation]
    stored = upright.swapaxes(0, 1) if row_0 in ("left", "right") else upright
    return stored[:: 1 if row_0 in ("top", "left") else -1, :: 1 if column_0 in ("top", "left") else -1].copy()


def swapped_profile():
    """sRGB with its red and blue primaries exchanged, so that ignoring it shows."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


def _deep(samples):
    return np.asarray(samples).astype(np.uint16) * 257


def _with_clear_corner(photo):
    """Black hides under the clear pixels."""
    rgba = np.array(photo.convert("RGBA"))
    rgba[:8, :8] = 0
    return rgba


COLOUR_FORMS = {
    "jpeg": lambda photo: saved(photo, "JPEG", quality=92, progressive=True),
    "png": lambda photo: saved(photo, "PNG"),
    "webp": lambda photo: saved(photo, "WEBP", quality=92),
    "gif": lambda photo: saved(photo, "GIF"),
    "bmp": lambda photo: saved(photo, "BMP"),
    "tiff": lambda photo: saved(photo, "TIFF", compression="tiff_lzw"),
    "avif": lambda photo: saved(photo, "AVIF", quality=90, speed=10),
    "heic": heic,
    "icc": lambda photo: saved(np.asarray(photo)[..., ::-1], "JPEG", quality=95, icc_profile=swapped_profile()),
    "cmyk": lambda photo: saved(photo.convert("CMYK"), "JPEG", quality=95),
    "16-bit": lambda photo: png(*photo.size, 16, 2, [row.astype(">u2").tobytes() for row in _deep(photo)]),
    "float": lambda photo: tiff(np.asarray(photo, np.float32) / 255, photometric="rgb"),
    "palette": lambda photo: saved(photo.quantize(), "PNG"),
    "transparent": lambda photo: saved(_with_clear_corner(photo), "PNG"),
}
GREY_FORMS = {
    "grey": lambda photo: saved(photo.convert("L"), "JPEG", quality=92),
    "grey 16-bit": lambda photo: saved(_deep(photo.convert("L")), "PNG"),
    "grey float": lambda photo: saved(np.asarray(photo.convert("L"), np.float32) / 255, "TIFF"),
}
