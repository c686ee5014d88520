"""Walks a model through one given answer, to learn how likely it finds it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vision_decode.results import Finish
from vision_decode.tokens import Kind, Sample

_LEAST_MASS = 1e-45  # below this a float32 is 0


def allow_only(mask: NDArray[Any], tokens: Iterable[int]) -> None:
    mask[:] = 0
    octets = mask.view(np.uint8).data
    for token in tokens:
        octets[token // 8] |= 1 << token % 8


class OptionConstraint:
    """Only the answer's next token is legal, so the share that the mask leaves is that token's probability.

    The last step allows any of `endings`. It is what keeps `car` from counting `car door` as its own.
    """

    def __init__(self, ids: Sequence[int], endings: Sequence[int]) -> None:
        self.steps = [*([token] for token in ids), endings]
        self._position = 0
        self.log_probability = 0.0
        self.finish: Finish | None = None

    def kind_at(self, position: int) -> Kind:
        return Kind.TEXT

    def fill_mask(self, mask: NDArray[Any]) -> None:
        allow_only(mask, self.steps[self._position])

    def commit(self, sample: Sample) -> Sequence[int]:
        self.log_probability += math.log(max(sample.mass, _LEAST_MASS))
        self._position += 1
        if self._position == len(self.steps):
            self.finish = "stop"
        return ()

    def exhaust(self) -> None:
        self.finish = "limit"
