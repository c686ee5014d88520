"""The real finder of lessons, with networks that see only colour, so that the right answer is known."""

from concurrent.futures import Future

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from vision_decode.models.finders.lesson import LessonFinder
from vision_decode.models.finders.owlvit.model import Sight
from vision_decode.models.finders.owlvit.network import Sighting

RED, ORANGE, GREEN, BLUE = (230, 30, 30), (240, 130, 20), (30, 200, 60), (40, 60, 230)
_SIDE, _GRID = 128, 16
_WAVES = torch.randn(3, 32, generator=torch.Generator().manual_seed(0)) * 3


def box_at(column, row):
    return column / 4, row / 4, (column + 1) / 4, (row + 1) / 4


def squares(*placed):
    """Each is a colour, and a column and a row from 0 to 3."""
    image = Image.new("RGB", (_SIDE, _SIDE), (128, 128, 128))
    for colour, *place in placed:
        image.paste(colour, [round(side * _SIDE) for side in box_at(*place)])
    return image


def _cells(picture):
    angles = torch.from_numpy(np.array(picture.resize((_GRID, _GRID), Image.Resampling.BOX))).view(-1, 3) / 255 @ _WAVES
    return torch.cat([angles.sin(), angles.cos()], dim=1).expand(2, -1, -1)


def _look(picture):
    boxes = torch.tensor([box_at(column / 2, row / 2) for column in range(7) for row in range(7)])
    cells = _cells(picture)
    keys = F.avg_pool2d(cells[0].T.reshape(-1, _GRID, _GRID), _GRID // 4, _GRID // 8).flatten(1, 2).T
    keys = keys.reshape(7, 7, -1).transpose(0, 1).flatten(0, 1)
    offsets = -6 - 30 * (1 - keys.norm(dim=1) / cells[0, 0].norm())  # a box of mixed colours is less like an object
    return [lambda: Sight(Sighting(boxes, keys, offsets, keys), cells)]


def with_eyes(roles, networks="colour"):
    finder = LessonFinder(_look, lambda p: lambda: _cells(p), lambda _: torch.zeros(64), networks, torch.device("cpu"))
    (loaded := Future()).set_result(finder)
    roles.lesson_finder = lambda: loaded
    return roles
