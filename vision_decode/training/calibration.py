"""On photos that were held out of training: scores into probabilities, and the default threshold."""

from collections.abc import Sequence
from pathlib import Path

import torch

from vision_decode.device.precision import fastest_float
from vision_decode.models.smolvlm.head import RegionHead
from vision_decode.models.smolvlm.search import SUPPRESS_IOU, pairwise_iou, voted
from vision_decode.results import Box, Point
from vision_decode.training.datasets import Photo
from vision_decode.training.features import load_view
from vision_decode.training.fitting import name_indices
from vision_decode.training.metrics import Answers, matches

_BOXES = 25
_MIN_EXAMPLES = 20
_ABSENT_EMPTY = 0.97

HeldOut = Sequence[tuple[Photo, Path]]


@torch.no_grad()
def held_out_answers(head: RegionHead, photos: HeldOut, *, as_new_names: bool = False) -> list[Answers]:
    """What the engine would answer, from cached features. `as_new_names` ignores the learned name vectors."""
    answers = []
    for photo, file in photos:
        view = load_view(file)
        names = name_indices(head, view.names)
        names = torch.full_like(names, -1) if as_new_names else names
        scene = head.scene(view.image, in_bfloat16=fastest_float(names.device) == torch.bfloat16)
        answer, logits = Answers(photo), head.score(scene, view.phrases, names)
        scores = head.calibrated(logits, names).sigmoid()
        for name, corners, left in zip(view.names, voted(scene.boxes, logits), scores, strict=True):
            boxes = answer.boxes[name] = []
            while len(boxes) < _BOXES and left[best := int(left.argmax())] > (0.02 if boxes else 0):
                boxes.append(Box(name, float(left[best]), *corners[best].tolist()))
                left[pairwise_iou(corners[best, None], corners)[0] > SUPPRESS_IOU] = 0
                left[best] = 0
            for top in boxes[:1]:
                answer.top_points[name] = Point(
                    name, top.score, (top.x_min + top.x_max) / 2, (top.y_min + top.y_max) / 2
                )
        answers.append(answer)
    return answers


def calibrate(head: RegionHead, photos: HeldOut) -> None:
    """Fits a slope and an offset, so that a score is the chance that its box is right."""
    head.calibration.copy_(torch.tensor([1.0, 0.0]))
    fitted = [_logistic(_outcomes(held_out_answers(head, photos, as_new_names=new))) for new in (True, False)]
    head.calibration.copy_(torch.stack(fitted))


def choose_threshold(answers: Sequence[Answers]) -> float:
    """The best F1 among thresholds that leave nearly all absent classes empty."""
    outcomes = _outcomes(answers)
    objects = sum(len(boxes) for answer in answers for boxes in answer.photo.boxes.values())
    absent = [boxes[0].score for a in answers for name, boxes in a.boxes.items() if boxes and name not in a.photo.boxes]

    def merit(threshold: float) -> tuple[bool, float]:
        kept = [right for score, right in outcomes if score >= threshold]
        quiet = sum(score < threshold for score in absent) >= _ABSENT_EMPTY * len(absent)
        return quiet, 2 * sum(kept) / max(len(kept) + objects, 1)

    return max((step / 20 for step in range(2, 19)), key=merit) if objects >= _MIN_EXAMPLES else 0.3


def _outcomes(answers: Sequence[Answers]) -> list[tuple[float, bool]]:
    return [
        (box.score, claim >= 0)
        for answer in answers
        for name, boxes in answer.boxes.items()
        for box, claim in zip(boxes, matches(boxes, answer.photo.boxes.get(name, [])), strict=True)
    ]


def _logistic(outcomes: list[tuple[float, bool]]) -> torch.Tensor:
    line = torch.tensor([1.0, 0.0], dtype=torch.float64, requires_grad=True)
    right_count = sum(right for _, right in outcomes)
    if min(right_count, len(outcomes) - right_count) >= _MIN_EXAMPLES:
        scores, right = torch.tensor(outcomes, dtype=torch.float64).T
        optimiser = torch.optim.LBFGS([line], max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            value = torch.nn.functional.binary_cross_entropy_with_logits(line[0] * scores.logit(1e-6) + line[1], right)
            value.backward()
            return value

        optimiser.step(loss)
    return line.detach().float()
