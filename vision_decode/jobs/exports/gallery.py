"""A page for reviewing a job, which opens from disk and can be sent on as a folder."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any

from vision_decode.errors import InvalidRequest
from vision_decode.jobs.exports.copies import upright
from vision_decode.jobs.exports.json_arrays import write_array
from vision_decode.jobs.exports.labels import Labels
from vision_decode.jobs.folder import GALLERY, replacing_folder
from vision_decode.jobs.inputs.lookup import Lookup
from vision_decode.jobs.progress import open_progress

_SIDE = 800
_DATA_MARK = "<!--data-->"


def write_gallery(labels: Labels, on_missing: Callable[[str], None]) -> Path:
    page = files("vision_decode.jobs.exports") / "gallery_page"
    before, after = (page / "index.html").read_text("utf-8").split(_DATA_MARK)
    about = {
        "title": labels.folder.resolve().name,
        "notice": labels.notice,
        "task": labels.task,
        "classes": labels.classes,
        "threshold": labels.threshold,
    }
    with replacing_folder(labels.folder / GALLERY) as folder:
        (folder / "pictures").mkdir()
        for name in ("gallery.css", "gallery.js"):
            (folder / name).write_bytes((page / name).read_bytes())
        with (folder / "index.html").open("w", encoding="utf-8") as file:
            file.write(before)
            write_array(file, _items(labels, about, folder, on_missing))
            file.write(after)
    return labels.folder / GALLERY / "index.html"


def _items(labels: Labels, about: dict[str, Any], folder: Path, on_missing: Callable[[str], None]) -> Iterator[Any]:
    """What the page is about, then each image with every stored object, since the slider chooses among them."""
    yield about
    with closing(Lookup(labels.job.origin)) as lookup, open_progress(labels.count, GALLERY) as progress:
        for number, image in enumerate(labels.images(threshold=0.0)):
            item: dict[str, Any] = {"name": image.name, "width": image.width, "height": image.height}
            item["objects"] = [
                [label.class_index, label.score, *(round(value, 4) for value in label.place)] for label in image.labels
            ]
            if image.record.get("has_value"):
                item["value"] = json.dumps(image.record.get("value"), indent=2, ensure_ascii=False)
            try:
                picture = upright(lookup.entry(image.name).load(), image, _SIDE)
            except InvalidRequest as error:
                on_missing(str(error))
            else:
                item["picture"] = f"pictures/{number}.jpg"
                picture.thumbnail((_SIDE, _SIDE))
                picture.save(folder / item["picture"], quality=80)
            yield item
            progress.update()
