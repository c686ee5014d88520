"""OWL-ViT as a finder: one pass gives a box for each object, with the chance that it is right."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vision_decode.device.passes import Pass, Stage
from vision_decode.device.precision import Placement
from vision_decode.device.recording import Batched, Recorder
from vision_decode.device.transfer import to_device
from vision_decode.errors import InvalidRequest
from vision_decode.language.nouns import as_asked
from vision_decode.models.dinov2 import Dinov2
from vision_decode.models.finders.owlvit.network import FILES as FILES
from vision_decode.models.finders.owlvit.network import OwlVit, Sighting
from vision_decode.models.finders.owlvit.plain_scores import PlainScores
from vision_decode.models.finders.region_head.file import PACKAGED, TrainedHead, load_head
from vision_decode.models.finders.region_head.format_3.fusion import FusedHead
from vision_decode.models.finders.region_head.names import WORDINGS, phrases_of, worded_queries
from vision_decode.models.finders.region_head.pooling import pooled
from vision_decode.models.registry import ModelOptions
from vision_decode.models.roles import FinderInfo
from vision_decode.models.towers import shrunk_tile
from vision_decode.recent import Recent

DEFAULT_THRESHOLD = 0.3
_DEFAULT_SHARE = 5 / 8  # of the full side: 480 px of 768
_LEAST_SHARE = 1 / 3
_DOUBT = 1.2  # by which a trained name's logits are too low, each time the side that the head trained on is halved
_LOOK_ALIKES = 0.2  # an untrained name's score loses this share of its lead over the threshold: it may be a look-alike
_PHRASES_A_STAGE = 16
_RECORDED_PHRASES = 4  # more of them share the cost of launching the scoring operation by operation
_KEPT_QUERIES = 2048
_KEPT_SIGHTS = 17  # an image and its tiles


def load(source: str | Path, placement: Placement, options: ModelOptions, *, full_size: bool = False) -> "OwlVitFinder":
    if options.max_crops is not None:
        raise InvalidRequest("max_crops is an option of Moondream 2; for OWL-ViT give `tiles` with a request")
    owlvit, trained = OwlVit(options.beside, placement, source), load_head(options.head or PACKAGED)
    fits = trained.owlvit_model == owlvit.identity
    if options.head and not fits:
        raise InvalidRequest(
            f"the region head {options.head} was trained on other OWL-ViT weights than those of {source}"
        )
    size = owlvit.look.side if full_size else options.input_size
    return OwlVitFinder(source, owlvit, placement, trained if fits else None, size)


def grid_for(width: int, height: int, cells: int, longest: int) -> tuple[int, int]:
    """The columns and rows, of at most `cells` in all, that come nearest to the image's shape."""
    along = min(round(math.sqrt(cells * max(width, height) / min(width, height))), longest)
    across = min(max(cells // along, 1), along)
    along = min(cells // across, longest)
    return (along, across) if width >= height else (across, along)


def corrected(scores: Tensor, names: Tensor, doubt: float = 0.0) -> Tensor:
    """For what the head's training does not show it. A negative score marks a repeat, and stays."""
    raised = scores.where(scores < 0, (scores.logit() + doubt).sigmoid()) if doubt else scores
    return raised.where((names >= 0)[:, None], scores.minimum(scores + _LOOK_ALIKES * (DEFAULT_THRESHOLD - scores)))


@dataclass(frozen=True)
class Sight:
    """What is kept of a picture."""

    sighting: Sighting
    cells: Tensor | None  # DINOv2's last two depths, [2, cells, width]
    scene: Any = None  # as the scorer reads it


class OwlVitFinder:
    def __init__(
        self,
        source: str | Path,
        owlvit: OwlVit,
        placement: Placement,
        trained: TrainedHead | None,
        input_size: int | None,
        dinov2: Dinov2 | None = None,
    ) -> None:
        self.owlvit, self.dinov2, self._device = owlvit, dinov2, placement.device
        self.grid = self._grid_of(input_size)
        head = trained and trained.head.to(self._device)
        self._names = head.shape.names if head else ()
        none = torch.zeros(1, owlvit.query_width + 1, device=self._device)
        self._scorer: Any = PlainScores(head.corrections) if isinstance(head, FusedHead) else head or PlainScores(none)
        self._wordings = WORDINGS if head is self._scorer else WORDINGS[:1]  # as each was fitted
        self._doubt = _DOUBT * math.log2(owlvit.look.grid / self.grid) if head is self._scorer else None
        self.queries = Recent[str, Tensor](_KEPT_QUERIES)  # a camera or a job asks the same phrases of every picture
        self._sights = Recent[bytes, Sight](_KEPT_SIGHTS)
        self._batched: Batched[Sight] | None = None
        self._scorings: dict[int, Callable[..., tuple[Tensor, Tensor]]] = {}  # recorded, by the count of phrases
        self.info = FinderInfo(
            name=str(source),
            default_threshold=trained.threshold if trained and head is self._scorer else DEFAULT_THRESHOLD,
            image_side=self.grid * owlvit.look.patch,
            head=trained.identity if trained else "",
            names=frozenset(self._names),
            reads_sentences=False,
            closer=self,
            points_from_masks=True,
        )

    def _grid_of(self, input_size: int | None) -> int:
        grid, patch = self.owlvit.look.grid, self.owlvit.look.patch
        sizes = range(math.ceil(grid * _LEAST_SHARE) * patch, grid * patch + 1, patch)
        size = round(grid * _DEFAULT_SHARE) * patch if input_size is None else input_size
        if type(size) is not int or size not in sizes:
            raise InvalidRequest(
                f"input_size is {input_size!r}; it must be a multiple of {patch} from {sizes[0]} to {sizes[-1]}"
            )
        return size // patch

    @torch.no_grad()
    def record(self, recorder: Recorder) -> None:
        """Only at full size is every picture of one shape."""
        tower = self.owlvit.look

        def sights(tiles: Tensor) -> list[Sight]:
            cells = self.dinov2.of_each(map(self._for_dinov2, tiles)) if self.dinov2 else [None] * len(tiles)
            return list(map(self._sight, tower.of_each(tiles), cells))

        if self.grid == tower.grid:
            self._batched = Batched(recorder, sights, tower.side, self._device)
            [blank] = sights(torch.zeros(1, tower.side, tower.side, 3, dtype=torch.uint8, device=self._device))
            for count in range(1, _RECORDED_PHRASES + 1):
                phrases = phrases_of([""] * count, self.queries_of([""] * count), self._names)
                self._scorings[count] = recorder(self._scorer, blank.scene, phrases)

    def pixels(self, picture: Image.Image) -> Tensor:
        """Whole patches, in the picture's own shape. uint8 [y, x, rgb]"""
        tower = self.owlvit.look
        columns, rows = grid_for(*picture.size, self.grid**2, tower.grid)
        size = columns * tower.patch, rows * tower.patch
        return torch.from_numpy(np.array(picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=3.0)))

    def look(self, picture: Image.Image) -> list[Stage]:
        """The last returns the picture's `Sight`."""
        pixels = self.pixels(picture)
        key = hashlib.sha256(pixels.numpy().data).digest() + len(pixels).to_bytes(4, "big")
        known = self._sights.get(key)
        *first, last = [lambda: known] if known else self._looking(pixels)
        return [*first, lambda: self._sights.keep(key, cast(Sight, last()))]

    def _looking(self, pixels: Tensor) -> list[Stage]:
        if self._batched:
            return [self._batched.expect(pixels)]
        *first, last = self.owlvit.look.stages(pixels, as_it_is=self.grid < self.owlvit.look.grid)
        cells: list[Tensor] = []
        if dinov2 := self.dinov2:
            first.append(lambda: cells.append(dinov2(self._for_dinov2(to_device(pixels, self._device)))))
        return [*first, lambda: self._sight(cast(Sighting, last()), cells.pop() if cells else None)]

    def _for_dinov2(self, pixels: Tensor) -> Tensor:
        return shrunk_tile(pixels, cast(Dinov2, self.dinov2).side)

    def _sight(self, sighting: Sighting, cells: Tensor | None) -> Sight:
        scene = self._scorer.scene(sighting, None if cells is None else pooled(sighting.boxes, cells[-1]))
        return Sight(sighting.without_states(), None if cells is None else cells[1:].half(), scene)

    def find(self, picture: Image.Image, phrases: Sequence[str]) -> Pass:
        looking, texts = self.look(picture), [as_asked(phrase, self.info.names) for phrase in phrases]
        sight: Sight | None = None
        parts: list[tuple[Tensor, Tensor]] = []

        def score(first: int) -> tuple[Tensor, ...] | None:
            nonlocal sight
            sight, some = sight or cast(Sight, looking[-1]()), texts[first : first + _PHRASES_A_STAGE]
            asked = phrases_of(some, self.queries_of(some), self._names)
            boxes, scores = self._scorings.get(len(some), self._scorer)(sight.scene, asked)
            if self._doubt is not None:
                scores = corrected(scores, asked.names, self._doubt)
            parts.append((boxes, scores))
            return tuple(map(torch.cat, zip(*parts, strict=True))) if first + _PHRASES_A_STAGE >= len(texts) else None

        scoring: list[Stage] = [partial(score, first) for first in range(0, len(texts), _PHRASES_A_STAGE)]
        return Pass(*looking[:-1], *scoring)

    def queries_of(self, texts: Sequence[str]) -> Tensor:
        known = {text: query for text in texts if (query := self.queries.get(text)) is not None}
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known |= zip(new, worded_queries(self.owlvit, new, self._wordings), strict=True)
        return torch.stack([self.queries.keep(text, known[text]) for text in texts])
