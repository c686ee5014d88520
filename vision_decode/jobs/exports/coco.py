"""COCO's detection format."""

import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from vision_decode.jobs.exports.copies import with_files
from vision_decode.jobs.exports.json_arrays import write_array
from vision_decode.jobs.exports.labels import Labels
from vision_decode.jobs.folder import COCO, replacing


def write_coco(labels: Labels, *, copied: bool) -> Path:
    info = {"description": labels.notice, "model": labels.model, "threshold": labels.threshold}
    categories = ({"id": id_, "name": name, "supercategory": ""} for id_, name in enumerate(labels.classes, 1))
    images = (
        {"id": id_, "file_name": name, "width": image.width, "height": image.height}
        for id_, (image, name) in enumerate(with_files(labels, copied=copied), 1)
    )
    with replacing(labels.folder / COCO) as file:
        file.write(f'{{"info": {json.dumps(info)},\n"licenses": []')
        for key, items in ("categories", categories), ("images", images), ("annotations", _annotations(labels, copied)):
            file.write(f',\n"{key}": ')
            write_array(file, items)
        file.write("}\n")
    return labels.folder / COCO


def _annotations(labels: Labels, copied: bool) -> Iterator[dict[str, Any]]:
    ids = count(1)  # COCO's evaluation takes an id of 0 for no match
    for image_id, (image, _) in enumerate(with_files(labels, copied=copied), 1):
        for label in image.labels:
            scales = (image.width, image.height) * 2
            # Sixty-fourths add up exactly, so that x + width never passes the image's edge.
            left, top, right, bottom = (
                round(v * scale * 64) / 64 for v, scale in zip(label.place, scales, strict=True)
            )
            width, height = right - left, bottom - top
            if width > 0 and height > 0:
                yield {
                    "id": next(ids),
                    "image_id": image_id,
                    "category_id": label.class_index + 1,
                    "bbox": [left, top, width, height],
                    "area": width * height,
                    "iscrowd": 0,
                    "score": label.score,
                }
