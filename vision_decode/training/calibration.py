"""Makes a head's scores chances, and chooses its default threshold, on photos that it did not train on."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.constraints.region import centre_of
from vision_decode.datasets.photos import Photo
from vision_decode.evaluation.boxes import LOW_SCORE, Answers, matches
from vision_decode.models.finders.owlvit.model import DEFAULT_THRESHOLD, corrected
from vision_decode.models.finders.region_head.network import RegionHead
from vision_decode.results import Box
from vision_decode.training.features import FeatureCache
from vision_decode.training.fitting import asking

_MIN_EXAMPLES = 20
_UNCHANGED = (1.0, 0.0)
_ABSENT_WEIGHT = 0.7  # every class is asked here, and users mostly ask for what is there
_ABSENT_EMPTY = 0.97  # so that 95% still holds on other photos
_MIN_ABSENT = 34  # with fewer, one stray box would push the threshold above most objects
# A slope and an offset. A name that is withheld here is a common one, and OWL-ViT mistakes a rare one more often.
_RARER_NAMES = (0.75, 0.22)


@torch.no_grad()
def answers_of(
    head: RegionHead, photos: Sequence[Photo], features: FeatureCache, *, as_new: bool = False
) -> list[Answers]:
    """What one look of the engine would give for every class. With `as_new`, the head's own word on new names."""
    answers, phrases_for = [], asking(head, features)
    for photo in photos:
        phrases = phrases_for(view := features.view(photo, 0))
        phrases = dataclasses.replace(phrases, names=torch.full_like(phrases.names, -1)) if as_new else phrases
        boxes, chances = head(head.scene(view.sighting, view.pooled), phrases)
        chances = chances if as_new else corrected(chances, phrases.names)
        rows = zip([*view.boxes, *view.absent], boxes, chances, strict=True)
        found = {name: _boxes(name, corners, scores) for name, corners, scores in rows}
        answers.append(Answers(photo, found, {name: centre_of(best[0]) for name, best in found.items()}))
    return answers


def _boxes(name: str, corners: Tensor, scores: Tensor) -> list[Box]:
    kept = scores >= min(LOW_SCORE, float(scores[0]))
    return [Box(name, score, *box) for score, box in zip(scores[kept].tolist(), corners[kept].tolist(), strict=True)]


def calibrate(head: RegionHead, photos: Sequence[Photo], features: FeatureCache, *, new_names: bool) -> None:
    """Corrects the head's slope and offset for trained names, and with `new_names` those for the others."""

    def correct(row: int, line: Tensor) -> None:
        head.calibration[row].mul_(line[0])[1].add_(line[1])

    correct(1, _logistic(answers_of(head, photos, features)))
    if new_names:
        correct(0, _logistic(answers_of(head, photos, features, as_new=True)))
        correct(0, torch.tensor(_RARER_NAMES))


def choose_threshold(answers: Sequence[Answers]) -> float:
    """The usual one, or a higher one if that is needed to leave nearly all absent classes empty."""
    absent = [boxes[0].score for a in answers for name, boxes in a.boxes.items() if boxes and name not in a.photo.boxes]
    needed = float(np.quantile(absent, _ABSENT_EMPTY, method="inverted_cdf")) if len(absent) >= _MIN_ABSENT else 0.0
    return min(max(DEFAULT_THRESHOLD, math.ceil(20 * needed) / 20), 0.9)


def _logistic(answers: Sequence[Answers]) -> Tensor:
    """The slope and the offset that make these scores chances."""
    outcomes = [
        (box.score, claim >= 0, 1.0 if name in answer.photo.boxes else _ABSENT_WEIGHT)
        for answer in answers
        for name, boxes in answer.boxes.items()
        for box, claim in zip(boxes, matches(boxes, answer.photo.boxes.get(name, [])), strict=True)
    ]
    scores, right, weights = torch.tensor(outcomes, dtype=torch.float64).view(-1, 3).T
    if min(right.sum(), (1 - right).sum()) < _MIN_EXAMPLES:
        return torch.tensor(_UNCHANGED)
    return platt_line(scores.logit(1e-6), right, weights).float()


def platt_line(logits: Tensor, right: Tensor, weights: Tensor | None = None) -> Tensor:
    """The slope and the offset that turn these logits into those of being right. Few of them change little."""
    unchanged = logits.new_tensor(_UNCHANGED)
    line = unchanged.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([line], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = F.binary_cross_entropy_with_logits(line[0] * logits + line[1], right, weights, reduction="sum")
        (value := value + (line - unchanged).square().sum() / 2).backward()
        return value

    optimiser.step(loss)
    return line.detach()
