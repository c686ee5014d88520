"""Labelled photos, read from COCO folders."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vision_decode.errors import InvalidRequest

Corners = tuple[float, float, float, float]  # x_min, y_min, x_max, y_max as fractions


@dataclass
class Photo:
    path: Path
    width: int
    height: int
    boxes: dict[str, list[Corners]] = field(default_factory=dict)  # by class name
    absent: list[str] = field(default_factory=list)  # classes known not to be in it

    @property
    def held_out(self) -> bool:
        """One photo in sixteen never trains, so that thresholds and designs can be chosen on it."""
        return zlib.crc32(self.path.name.encode()) % 16 == 0


def read_folders(folders: Sequence[Path]) -> list[Photo]:
    """A folder with no `images/` adds labels to the photos of the same name in an earlier one."""
    photos: list[Photo] = []
    for folder in folders:
        if (folder / "images").is_dir() or not photos:
            photos += read_coco(folder)
            continue
        known = {photo.path.name: photo for photo in photos}
        for extra in read_coco(folder):
            if photo := known.get(extra.path.name):
                new = {name: boxes for name, boxes in extra.boxes.items() if name not in (*photo.boxes, *photo.absent)}
                photo.boxes.update(new)
    if missing := [photo.path for photo in photos if not photo.path.is_file()]:
        raise InvalidRequest(f"{len(missing)} labelled photos are missing; the first is {missing[0]}")
    return photos


def read_coco(folder: Path) -> list[Photo]:
    """`annotations.json` beside `images/`. A class with no box in a photo counts as absent from it."""
    file = folder / "annotations.json"
    try:
        coco = json.loads(file.read_bytes())
        names = {category["id"]: category["name"] for category in coco["categories"]}
        photos = {
            image["id"]: Photo(folder / "images" / image["file_name"], image["width"], image["height"])
            for image in coco["images"]
        }
        crowded = set()
        for label in coco["annotations"]:
            photo, name = photos[label["image_id"]], names[label["category_id"]]
            x, y, width, height = map(float, label["bbox"])
            if label.get("iscrowd"):
                crowded.add((label["image_id"], name))
            elif width > 0 and height > 0:
                corners = (x / photo.width, y / photo.height, (x + width) / photo.width, (y + height) / photo.height)
                photo.boxes.setdefault(name, []).append(corners)
    except OSError as error:
        raise InvalidRequest(f"cannot read {file}: {error.strerror}. A COCO folder holds it beside images/.") from None
    except KeyError as error:
        raise InvalidRequest(f"{file} is not a COCO detection file: it lacks the field or id {error}") from None
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise InvalidRequest(f"{file} is not a COCO detection file: {error}") from None
    for key, photo in photos.items():
        photo.absent = [name for name in names.values() if name not in photo.boxes and (key, name) not in crowded]
    return list(photos.values())
