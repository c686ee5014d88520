"""What the frozen models see in each view of a training photo, computed once and kept on disk.

A file is named after the photo's bytes, so a stopped run goes on where it was, a changed photo is done again, and a
changed label costs nothing.
"""

import os
import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor

from vision_decode import images
from vision_decode.datasets.photos import Corners, Photo
from vision_decode.geometry.boxes import WHOLE, Rectangle
from vision_decode.models.dinov2 import Dinov2
from vision_decode.models.finders.owlvit.network import OwlVit, Sighting
from vision_decode.models.finders.region_head.names import worded_queries
from vision_decode.models.finders.region_head.pooling import pooled
from vision_decode.models.towers import shrunk_tile

_MIN_VISIBLE_SHARE = 0.25
_LEAST_ZOOM = 0.5  # of the photo's side, as in a closer look


@dataclass(frozen=True)
class Window:
    corners: Rectangle = WHOLE
    mirror: bool = False

    @classmethod
    def of_view(cls, photo: Photo, view: int) -> "Window":
        """View 0 is the photo as it is. Later views are zoomed at random, and the odd ones mirrored."""
        rng = random.Random(f"{photo.digest}-{view}")
        zoom, stretch = rng.uniform(_LEAST_ZOOM, 1), rng.uniform(0.88, 1.14)
        width, height = min(zoom * stretch, 1), min(zoom / stretch, 1)
        left, top = rng.random() * (1 - width), rng.random() * (1 - height)
        return cls((left, top, left + width, top + height), view % 2 == 1) if view else cls()

    def tile(self, image: Image.Image, side: int) -> Image.Image:
        left, top, right, bottom = (
            min(value, 1) * size for value, size in zip(self.corners, image.size * 2, strict=True)
        )
        seen = image.resize((side, side), Image.Resampling.BICUBIC, (left, top, right, bottom), reducing_gap=3.0)
        return seen.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.mirror else seen

    def boxes(self, boxes: list[Corners]) -> list[Corners]:
        """Those that stay in sight."""
        moved, (left, top, right, bottom) = [], self.corners
        for x0, y0, x1, y1 in boxes:
            x0, x1 = ((x - left) / (right - left) for x in (x0, x1))
            y0, y1 = ((y - top) / (bottom - top) for y in (y0, y1))
            area = (x1 - x0) * (y1 - y0)
            x0, y0, x1, y1 = (min(max(value, 0.0), 1.0) for value in (x0, y0, x1, y1))
            if (x1 - x0) * (y1 - y0) >= _MIN_VISIBLE_SHARE * area:
                moved.append((1 - x1, y0, 1 - x0, y1) if self.mirror else (x0, y0, x1, y1))
        return moved


@dataclass(frozen=True)
class TrainingView:
    sighting: Sighting
    pooled: Tensor
    boxes: dict[str, list[Corners]]  # of the classes that are in sight
    absent: list[str]


class FeatureCache:
    def __init__(self, folder: Path, dinov2: Dinov2, owlvit: OwlVit) -> None:
        self.folder, self.dinov2, self.owlvit = folder, dinov2, owlvit
        self._query = cache(lambda text: worded_queries(owlvit, [text]))

    @torch.no_grad()
    def queries(self, texts: list[str]) -> Tensor:
        return torch.cat([torch.zeros(0, self.owlvit.query_width), *map(self._query, texts)])

    @torch.no_grad()
    def observed(self, photo: Photo, view: int) -> Path:
        file = self.folder / f"{photo.digest}-{view}.safetensors"
        if not file.exists():
            tower, image = self.owlvit.look, images.decode(images.read_source(photo.path)).rgb
            tile = torch.from_numpy(np.array(Window.of_view(photo, view).tile(image, tower.grid * tower.patch)))
            seen, cells = tower(tile), self.dinov2(shrunk_tile(tile, self.dinov2.side))
            large = {"keys": seen.keys, "states": seen.states, "pooled": pooled(seen.boxes, cells[-1])}
            _save({"boxes": seen.boxes, "offsets": seen.offsets} | {name: x.half() for name, x in large.items()}, file)
        return file

    def view(self, photo: Photo, view: int) -> TrainingView:
        stored = {name: tensor.float() for name, tensor in load_file(self.observed(photo, view)).items()}
        window, pooled = Window.of_view(photo, view), stored.pop("pooled")
        boxes = {name: moved for name, corners in photo.boxes.items() if (moved := window.boxes(corners))}
        return TrainingView(Sighting(**stored), pooled, boxes, photo.absent)


def _save(tensors: dict[str, Tensor], file: Path) -> None:
    partial = file.with_suffix(f".{os.getpid()}.partial")  # two runs may share a cache
    save_file(tensors, partial)
    partial.replace(file)
