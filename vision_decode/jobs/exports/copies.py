"""`images/`: each image upright, in a format that every trainer reads, under a flat name of its own."""

import hashlib
import io
import os
import re
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from PIL import ExifTags, Image

from vision_decode import images
from vision_decode.errors import InvalidRequest
from vision_decode.jobs.exports.labels import LabelledImage, Labels
from vision_decode.jobs.folder import IMAGES, replacing_folder
from vision_decode.jobs.inputs.lookup import Lookup
from vision_decode.jobs.progress import open_progress
from vision_decode.jobs.scratch import open_scratch, to_key

_PLAIN_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
_LOSSLESS_SUFFIXES = (".png", ".apng", ".bmp", ".gif", ".tif", ".tiff")
_STEM_BYTES = 200  # leaves room, within a file name's 255, for a digest and a suffix


def with_stems(labels: Labels) -> Iterator[tuple[LabelledImage, str]]:
    """`a/1.jpg` is `a__1`. A stem that is taken, even in another case, gets a digest of the whole name."""
    with closing(open_scratch("CREATE TABLE stems (stem TEXT PRIMARY KEY) WITHOUT ROWID")) as taken:
        for image in labels.images():
            stem = re.sub(r"\.\w{1,5}$", "", image.name) if labels.job.origin.root else image.name
            stem = re.sub(r'[\\:*?"<>|\x00-\x1f\ud800-\udfff]', "_", stem.lstrip("./").replace("/", "__"))
            stem = stem.encode()[-_STEM_BYTES:].decode(errors="ignore").lstrip(".") or "image"
            insert = "INSERT OR IGNORE INTO stems VALUES (?)"
            while not taken.execute(insert, (unicodedata.normalize("NFC", stem).casefold(),)).rowcount:
                stem += "-" + hashlib.sha256(to_key(image.name)).hexdigest()[:8]
            yield image, stem


def with_files(labels: Labels, *, copied: bool) -> Iterator[tuple[LabelledImage, str]]:
    """Each image with its name in the input, or in `images/`, where one that could not be copied is left out."""
    if not copied:
        yield from ((image, image.name) for image in labels.images())
        return
    for image, stem in with_stems(labels):
        names = (stem + suffix for suffix in _PLAIN_FORMATS)
        if name := next((name for name in names if (labels.folder / IMAGES / name).exists()), None):
            yield image, name


def copy_images(labels: Labels) -> Iterator[str]:
    """Yields why, for each image that it leaves out."""
    origin = labels.job.origin
    with (
        replacing_folder(labels.folder / IMAGES) as folder,
        closing(Lookup(origin)) as lookup,
        open_progress(labels.count, IMAGES) as progress,
    ):
        for image, stem in with_stems(labels):
            try:
                source = lookup.entry(image.name).load()
                suffix = Path(image.name).suffix.lower()
                if origin.root and _is_plain(source, suffix, image):
                    _link((origin.root / image.name).resolve(), folder / (stem + suffix))
                elif suffix in _LOSSLESS_SUFFIXES:
                    upright(source, image).save(folder / f"{stem}.png", compress_level=1, icc_profile=None)
                else:
                    upright(source, image).save(folder / f"{stem}.jpg", quality=95)
            except InvalidRequest as error:
                yield str(error)
            progress.update()


def upright(source: images.Source, image: LabelledImage, side: int | None = None) -> Image.Image:
    """The pixels that the model saw."""
    picture = images.decode(source, side=side, max_pixels=max(images.MAX_PIXELS, image.width * image.height))
    if (picture.width, picture.height) != (image.width, image.height):
        raise InvalidRequest(f"{image.name} has changed since it was labelled; run the job again")
    return picture.rgb


def _is_plain(source: images.Source, suffix: str, image: LabelledImage) -> bool:
    """Whether all readers agree on its pixels. They differ on EXIF orientation, alpha and bit depth."""
    if suffix not in _PLAIN_FORMATS:
        return False
    try:
        with Image.open(io.BytesIO(source.data), formats=[_PLAIN_FORMATS[suffix]]) as file:
            return (
                file.mode in ("RGB", "L")
                and file.size == (image.width, image.height)
                and "transparency" not in file.info
                and file.getexif().get(ExifTags.Base.Orientation, 1) == 1
            )
    except Exception:  # `upright` will read it, or say why not
        return False


def _link(original: Path, copy: Path) -> None:
    try:
        os.link(original, copy)
    except OSError:  # another disk, or one with no hard links
        shutil.copyfile(original, copy)
