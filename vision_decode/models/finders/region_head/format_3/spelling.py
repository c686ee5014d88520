"""Spells a phrase's scored boxes as X, Y and SIZE logits, best first, so that they decode like any region.

A bin's logit is the best score among the remaining candidates that agree with the values sampled
so far. Everything stays on the device, and giving a step twice changes nothing.
"""

import torch
from torch import Tensor

from vision_decode.device.transfer import to_device
from vision_decode.geometry.limits import Limits
from vision_decode.models.finders.suppression import suppression
from vision_decode.tokens import BINS, Kind

_NOTHING = -1e4  # finite, so that a step with no candidates left still samples


class Spelling:
    def __init__(self, boxes: Tensor, scores: Tensor, limits: Limits) -> None:
        centres = ((boxes[:, :2] + boxes[:, 2:]) * (BINS / 2)).round()
        sizes = (((boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-6).log2() + 10) * ((BINS - 1) / 10)).round()
        self._x, self._y, width, height = torch.cat([centres, sizes], dim=1).long().clamp(0, BINS - 1).unbind(1)
        self._size_bins = torch.stack([width, height])
        self._boxes, self._undoubted = boxes, scores
        # Dropping what breaks the limits first means that no mask ever has to bend a box.
        legal = to_device(torch.from_numpy(limits.sizes), boxes.device).gather(1, self._size_bins).all(0)
        if limits.roi is not None:
            legal &= to_device(torch.from_numpy(limits.centres), boxes.device)[self._x, self._y]
        self._remaining = scores if limits == Limits() else self._settled().where(legal, _NOTHING)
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
            self._remaining = self._remaining.minimum(self._ceilings(self._chosen)[0])

    def logits(self, kind: Kind) -> Tensor:
        logits = self._remaining.new_full((2, BINS), _NOTHING)
        if kind == Kind.SIZE:
            return logits.scatter_(1, self._size_bins[:, self._chosen], 0.0)
        bins, scores = (self._x, self._remaining) if kind == Kind.X else (self._y, self._in_column)
        logits[0].scatter_reduce_(0, bins, scores, "amax")
        return logits

    def _ceilings(self, kept: Tensor) -> Tensor:
        """[kept, candidates]: the most that each candidate may score once that one is kept."""
        same_centre = (self._x == self._x[kept, None]) & (self._y == self._y[kept, None])
        hidden, doubts = suppression(self._boxes[kept], self._boxes)
        return (self._undoubted - doubts).masked_fill(same_centre | hidden, _NOTHING)

    def _settled(self) -> Tensor:
        """The scores that a search with no limits ends with: an object that they exclude still suppresses its parts."""
        remaining, turns = self._undoubted, []
        ceilings = self._ceilings(torch.arange(len(remaining), device=remaining.device))
        for _ in range(len(remaining)):  # stopping early would take a read from the device
            turns.append(best := remaining.max(0, keepdim=True))
            remaining = remaining.minimum(ceilings.index_select(0, best.indices)[0])
        scores, kept = (torch.cat(each) for each in zip(*turns, strict=True))
        return torch.full_like(remaining, _NOTHING).scatter_reduce(0, kept, scores, "amax")
