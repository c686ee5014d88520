"""Spells a phrase's scored boxes as X, Y and SIZE logits, best first, so that they decode like any region.

A bin's logit is the best score among the remaining candidates that agree with the values sampled
so far. Everything stays on the device, and giving a step twice changes nothing.
"""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from vision_decode.limits import Limits
from vision_decode.tokens import BINS, Kind

SUPPRESS_IOU = 0.55
_NOTHING = -1e4  # finite, so that a step with no candidates left still samples


def pairwise_iou(a: Tensor, b: Tensor) -> Tensor:
    """[n, 4] and [m, 4] corners to [n, m]."""
    sides = (torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])).clamp(min=0)
    shared = sides[..., 0] * sides[..., 1]
    area_a, area_b = ((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]) for boxes in (a, b))
    return shared / (area_a[:, None] + area_b - shared).clamp(min=1e-9)


def _on(device: torch.device, table: NDArray[Any]) -> Tensor:
    return torch.from_numpy(table).to(device, non_blocking=True)


class Search:
    def __init__(self, boxes: Tensor, scores: Tensor, limits: Limits) -> None:
        centres = ((boxes[:, :2] + boxes[:, 2:]) * (BINS / 2)).round()
        sizes = (((boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-6).log2() + 10) * ((BINS - 1) / 10)).round()
        self._x, self._y, width, height = torch.cat([centres, sizes], dim=1).long().clamp(0, BINS - 1).unbind(1)
        self._size_bins = torch.stack([width, height])
        self._boxes = boxes
        # Dropping what breaks the limits first means that no mask ever has to bend a box.
        legal = _on(boxes.device, limits.sizes).gather(1, self._size_bins).all(0)
        if limits.roi is not None:
            legal &= _on(boxes.device, limits.centres)[self._x, self._y]
        self._remaining = scores.where(legal, _NOTHING)
        self._in_column = self._remaining
        self._chosen = torch.zeros(1, dtype=torch.long, device=boxes.device)

    def advance(self, kind: Kind, value: Tensor, *, sized: bool) -> None:
        """Takes in `value`, the bin sampled just before a token of `kind`."""
        if kind == Kind.Y:
            self._in_column = self._remaining.where(self._x == value, _NOTHING)
            return
        if kind == Kind.SIZE or not sized:
            self._chosen = self._in_column.where(self._y == value, _NOTHING).argmax(0, keepdim=True)
        if kind == Kind.X:
            same_centre = (self._x == self._x[self._chosen]) & (self._y == self._y[self._chosen])
            overlaps = pairwise_iou(self._boxes[self._chosen], self._boxes)[0] > SUPPRESS_IOU
            self._remaining = self._remaining.masked_fill(same_centre | overlaps, _NOTHING)

    def logits(self, kind: Kind) -> Tensor:
        logits = self._remaining.new_full((2, BINS), _NOTHING)
        if kind == Kind.SIZE:
            return logits.scatter_(1, self._size_bins[:, self._chosen], 0.0)
        bins, scores = (self._x, self._remaining) if kind == Kind.X else (self._y, self._in_column)
        logits[0].scatter_reduce_(0, bins, scores, "amax")
        return logits
