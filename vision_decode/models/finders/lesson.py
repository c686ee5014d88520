"""Finds what a lesson taught. OWL-ViT proposes the boxes, and each is described by its key and by DINOv2's cells.

A lesson is a logistic regression on that description, and a few examples' descriptions to tell it from other lessons.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from vision_decode.device.passes import Pass, Stage
from vision_decode.device.precision import Placement
from vision_decode.device.transfer import to_device
from vision_decode.errors import InvalidRequest
from vision_decode.geometry.boxes import WHOLE, pairwise_iou
from vision_decode.lessons import Lesson
from vision_decode.models.dinov2 import Dinov2
from vision_decode.models.finders.owlvit import model as owlvit
from vision_decode.models.finders.owlvit.model import OwlVitFinder, Sight
from vision_decode.models.finders.owlvit.network import REPO
from vision_decode.models.finders.suppression import one_for_an_object, suppression
from vision_decode.models.registry import ModelOptions
from vision_decode.models.roles import Finder
from vision_decode.recent import Recent
from vision_decode.results import Box

BACKGROUND = Path(__file__).with_name("background.safetensors")  # `benchmarks/lessons.py background` makes it
PARTS = {"inner": 1.0, "inner_early": 0.7, "key": 1.0, "whole": 1.0, "contrast": 1.0}  # with their weights
_SIZE_WEIGHT = 0.15
_CANDIDATES = 128  # of a lesson
_UNNAMED = -4.6  # the logit of a box that the search for a lesson's name did not give
_LESSONS_A_STAGE = 16
_KEPT_EXAMPLES = 64  # 2.7 MB each. Several classes are learnt from the same photos
# In logits: for the belief of the boxes that agree, for likeness to an exemplar, and for another lesson's lead in that.
_SUPPORT, LIKENESS, _RIVALRY = 0.5, 10.0, 6.0
_SLOPE, _SHIFT = 0.5, -2.4  # from their sum to a logit that suits the default thresholds


def load(finder: Finder, beside: str | Path, placement: Placement) -> "LessonFinder":
    """It shares the networks that `finder` has, and loads the others."""
    at_hand = (each for each in (finder, finder.info.closer) if isinstance(each, OwlVitFinder))
    looker = next(at_hand, None) or owlvit.load(REPO, placement, ModelOptions(beside=beside), full_size=True)
    grid = min(looker.grid * 3 // 2, 32)  # nearly as quick as OWL-ViT is
    network, dinov2 = looker.owlvit, looker.dinov2 or Dinov2(beside, grid, grid, placement)

    def cells(picture: Image.Image) -> Stage:
        tile = torch.from_numpy(np.array(picture.resize((dinov2.side, dinov2.side), reducing_gap=3.0)))
        return lambda: dinov2(to_device(tile, placement.device))[1:].half()

    def look(picture: Image.Image) -> list[Stage]:
        *first, last = looker.look(picture)
        if looker.dinov2:
            return [*first, last]
        run_dinov2 = cells(picture)
        return [*first, lambda: Sight(cast(Sight, last()).sighting, cast(Tensor, run_dinov2()))]

    networks = "-".join(each.identity[-12:] for each in (network, dinov2))
    return LessonFinder(
        look, cells, lambda name: network.queries([network.tokens(name)])[0], networks, placement.device
    )


class LessonFinder:
    """The last of `look`'s stages returns a `Sight`, and the stage of `cells` its cells."""

    side = 512

    def __init__(
        self,
        look: Callable[[Image.Image], list[Stage]],
        cells: Callable[[Image.Image], Stage],
        query: Callable[[str], Tensor],
        networks: str,
        device: torch.device,
    ) -> None:
        self._look, self._cells, self._query, self._device = look, cells, query, device
        stored = {name: value.float() for name, value in load_file(BACKGROUND).items()} if BACKGROUND.exists() else {}
        # Of ordinary boxes: their mean and their commonest ways to differ, which say little about any one object.
        self._usual = {name: value.to(device) for name, value in stored.items()} if networks in stored else {}
        self.ordinary = stored[networks].numpy() if networks in stored else None  # descriptions of some of them
        self.networks, self.identity = networks, networks + "-1"  # the number changes with what a description holds
        self._examples = Recent[bytes, Sight](_KEPT_EXAMPLES)

    def check(self, lesson: Lesson) -> None:
        if lesson.features != self.identity:
            raise InvalidRequest(
                f"the lesson {lesson.name!r} was made with other networks than this model's; learn it again here"
            )

    def study(self, picture: Image.Image, boxes: Sequence[Sequence[float]], name: str) -> Pass:
        """Its result is the proposed boxes and then `boxes`, as `described` gives them, and the name's query."""
        key = hashlib.sha256(picture.tobytes() + repr(picture.size).encode()).digest()
        known = self._examples.get(key)
        *first, last = [lambda: known] if known else self._look(picture)

        def finish() -> tuple[Tensor, ...]:
            sight = self._examples.keep(key, dataclasses.replace(cast(Sight, last()), scene=None))
            return *self.described(sight, boxes, picture), self._query(name)

        return Pass(*first, finish)

    def find(self, picture: Image.Image, lessons: Sequence[Lesson], named: Sequence[Sequence[Box]]) -> Pass:
        """As a `PassFinder`'s. `named` has the boxes that the search for each lesson's name gave."""
        extra = [box.corners for boxes in named for box in boxes]
        *first, last = self._look(picture)
        state: list[Any] = []
        parts: list[tuple[Tensor, Tensor]] = []

        def describe() -> None:
            corners, described, likeness, keys = self.described(cast(Sight, last()), extra, picture)
            rows = torch.cat([described, keys], dim=1)
            weights = torch.cat([self._numbers(each, each.weights, rows)[:1] for each in lessons])
            alike = torch.stack(
                [(self._numbers(each, each.exemplars, likeness) @ likeness.T).amax(0) for each in lessons]
            )
            bonus = LIKENESS * alike + _RIVALRY * (alike - alike.amax(0))
            state[:] = corners, weights @ rows.T, bonus

        def score(start: int) -> tuple[Tensor, ...] | None:
            corners, logits, bonus = state
            for n in range(start, min(start + _LESSONS_A_STAGE, len(lessons))):
                parts.append(self._scored(corners, logits[n], bonus[n], lessons[n].trust, named[n]))
            return tuple(map(torch.stack, zip(*parts, strict=True))) if len(parts) == len(lessons) else None

        return Pass(*first, describe, *(partial(score, n) for n in range(0, len(lessons), _LESSONS_A_STAGE)))

    def summary(self, picture: Image.Image) -> Pass:
        """Its result describes the picture as a whole: its top, middle and bottom, and its centre at two depths."""
        bands, cells = [(0, top / 3, 1, (top + 1) / 3) for top in range(3)], self._cells(picture)

        def summarise() -> Tensor:
            early, late = map(_summed_area_table, cast(Tensor, cells()).float())
            centre = self._tensor([WHOLE])
            sums = _sums(late, self._tensor(bands), 1.0), _sums(late, centre, 0.6), _sums(early, centre, 0.6)
            return F.normalize(torch.cat(sums)[:, :-1], dim=1).flatten()

        return Pass(summarise)

    def parts_of(self, sight: Sight, boxes: Sequence[Sequence[float]]) -> tuple[Tensor, list[Tensor], Tensor]:
        """The proposed boxes and then `boxes`; each of `PARTS` for them; and their keys, with the offset last."""
        sighting, cells = sight.sighting, cast(Tensor, sight.cells)
        given = self._tensor(boxes).view(-1, 4)
        corners, keys = torch.cat([sighting.boxes, given]), torch.cat([sighting.keys, sighting.offsets[:, None]], dim=1)
        keys = torch.cat([keys, keys[pairwise_iou(given, sighting.boxes).argmax(1)]])
        early, late = map(_summed_area_table, cells.float())
        whole, around = _sums(late, corners, 1.0), _sums(late, corners, 1.3, 1 / 32)
        ring = around - whole + whole * 0.5 / whole[:, -1:].clamp(min=1e-3)  # a box that fills the image has none
        sums = _sums(late, corners, 0.5), _sums(early, corners, 0.5), keys, whole, ring
        *parts, ring = (F.normalize(each[:, :-1], dim=1) for each in sums)
        return corners, [*parts, parts[-1] - ring], keys

    def described(self, sight: Sight, boxes: Sequence[Sequence[float]], picture: Image.Image) -> tuple[Tensor, ...]:
        """As `parts_of`, with the parts joined. A description begins with its likeness, which is also given alone."""
        corners, parts, keys = self.parts_of(sight, boxes)
        parts = [self._whitened(name, part) * PARTS[name] for name, part in zip(PARTS, parts, strict=True)]
        shape = self._tensor(picture.size) / (picture.width * picture.height) ** 0.5
        size = _SIZE_WEIGHT * (((corners[:, 2:] - corners[:, :2] + 1e-3) * shape).log() + 2)
        described = torch.cat([*parts, size, torch.ones_like(size[:, :1])], dim=1)
        return corners, described, F.normalize(torch.cat(parts[:3], dim=1), dim=1), keys

    def _whitened(self, name: str, part: Tensor) -> Tensor:
        if not self._usual:
            return part
        centred, directions = part - self._usual[f"{name}.mean"], self._usual[f"{name}.directions"]
        return F.normalize(centred - centred @ directions @ directions.T, dim=1)

    def _scored(self, corners: Tensor, logits: Tensor, bonus: Tensor, trust: float, named: Sequence[Box]) -> Any:
        by_name = torch.full_like(logits, _UNNAMED)
        if named:  # a box takes the score of the named box that it covers, less the more that it differs
            ious = pairwise_iou(corners, self._tensor([box.corners for box in named]))
            shared = self._tensor([box.score for box in named]).logit(1e-4) - 8 * (1 - ious)
            by_name = by_name.maximum(shared.where(ious > 0.5, -torch.inf).amax(1))
        rough = (1 - trust) * _SLOPE * (logits + bonus) + trust * by_name
        best = rough.topk(min(_CANDIDATES, len(rough))).indices
        boxes, logits = corners[best], logits[best]
        ious = pairwise_iou(boxes, boxes).fill_diagonal_(1)
        ious = ious * (ious > 0.5)
        own = _SLOPE * (logits + bonus[best] + _SUPPORT * (ious @ logits.sigmoid() + 1e-6).log()) + _SHIFT
        final = (1 - trust) * own + trust * by_name[best]
        votes = ious * (2 * (final - final.amax())).clamp(min=-60).exp()
        final, order = final.sort(descending=True)
        boxes = (votes @ boxes / votes.sum(1, keepdim=True))[order].clamp(0, 1)
        scores = one_for_an_object(boxes, final)
        # A loose box round a better one looks much like it. Named boxes were doubted already.
        loose = (suppression(boxes, boxes)[1].T.triu(1) * (scores >= 0)[:, None]).amax(0)
        return boxes, (scores.logit(1e-6) - loose).lerp(final, trust).sigmoid().where(scores >= 0, -1.0)

    def _numbers(self, lesson: Lesson, text: str, like: Tensor) -> Tensor:
        return to_device(torch.from_numpy(lesson.numbers(text, like.shape[1])), self._device)

    def _tensor(self, values: Sequence[Any]) -> Tensor:
        return to_device(torch.tensor(values, dtype=torch.float32), self._device)


def _summed_area_table(cells: Tensor) -> Tensor:
    """[cells, width] to [1, width + 1, y + 1, x + 1], whose last channel counts the cells."""
    side = round(len(cells) ** 0.5)
    grid = F.pad(cells, (0, 1), value=1.0).view(side, side, -1)
    return F.pad(grid.cumsum(0).cumsum(1), (0, 0, 1, 0, 1, 0)).permute(2, 0, 1)[None]


def _sums(table: Tensor, boxes: Tensor, scale: float, margin: float = 0.0) -> Tensor:
    """[boxes, width + 1], over each box once it is scaled about its centre."""
    centres, reach = (
        boxes[:, :2] + boxes[:, 2:] - 1,
        (boxes[:, 2:] - boxes[:, :2]).clamp(min=0.008) * scale + 2 * margin,
    )
    (left, top), (right, bottom) = ((centres + sign * reach).clamp(-1, 1).unbind(1) for sign in (-1, 1))
    corners = torch.stack([left, top, right, top, left, bottom, right, bottom], dim=1).view(1, -1, 4, 2)
    a, b, c, d = F.grid_sample(table, corners, align_corners=True)[0].unbind(-1)
    return (a - b - c + d).T
