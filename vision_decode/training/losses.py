"""What the region head is trained to do, on a batch of views."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.geometry.boxes import areas, iou, pairwise_iou, shared_area
from vision_decode.models.finders.region_head.network import Nominees, Phrases, RegionHead, Scene
from vision_decode.training.features import TrainingView

_NOMINEES = 48  # they hold nearly every object that any box of OWL-ViT fits
_PRESENT_PHRASES, _ABSENT_PHRASES = 6, 3  # at most, of a view
_WITHOUT_DINOV2 = 0.15  # of the views, as in tiles or under the fast model
# How often a trained name is scored as if it were new, which is what teaches the judge other phrases.
_NAME_DROPOUT = 0.3
# How often that name is then its own rival, as `dog` is for a breed that no table lists.
_BROADER_RIVAL = 0.3


@dataclass(frozen=True)
class TrainingExample:
    view: TrainingView
    phrases: Phrases  # the classes in sight, and then the absent ones
    weights: Tensor  # [phrases] rare names count for more


def losses(head: RegionHead, examples: Sequence[TrainingExample]) -> dict[str, Tensor]:
    parts, nominated, truths, weights = [], [], list[Tensor](), []
    for example in examples:
        view, boxes = example.view, [torch.tensor(corners) for corners in example.view.boxes.values()]
        scene = head.scene(view.sighting, view.pooled if torch.rand(()) > _WITHOUT_DINOV2 else None)
        logits = F.pad(scene.logits, (0, 1), value=-30.0).T[example.phrases.names]
        parts.append(_scene_losses(scene, logits, boxes, example))
        # The absent names that tempt the head teach it most.
        temptation = logits.detach()[len(boxes) :].amax(1) + 0.7 * torch.randn(len(logits) - len(boxes))
        absent = len(boxes) + temptation.argsort(descending=True)[:_ABSENT_PHRASES]
        rows = torch.cat([torch.randperm(len(boxes))[:_PRESENT_PHRASES], absent])
        nominated.append(_nominees(head, scene, Phrases(*(each[rows] for each in vars(example.phrases).values()))))
        truths += [boxes[row] if row < len(boxes) else torch.zeros(0, 4) for row in rows]
        weights.append(example.weights[rows])
    nominees = Nominees(*map(torch.cat, zip(*(vars(each).values() for each in nominated), strict=True)))
    truth = F.pad(torch.nn.utils.rnn.pad_sequence(truths, batch_first=True), (0, 0, 0, 1))
    totals = {name: torch.stack([part[name] for part in parts]).sum() for name in parts[0]}
    totals |= _judge_losses(*head.judge(nominees), truth=truth, weights=torch.cat(weights)[:, None])
    return {name: value / (8 * len(examples)) for name, value in totals.items()}


def _nominees(head: RegionHead, scene: Scene, phrases: Phrases) -> Nominees:
    dropped = torch.rand(len(phrases.names)) < _NAME_DROPOUT
    as_asked = dataclasses.replace(phrases, names=phrases.names.masked_fill(dropped, -1))
    nominees = head.nominate(scene, as_asked, _NOMINEES)
    broader = dropped & (phrases.names >= 0) & (torch.rand(len(dropped)) < _BROADER_RIVAL)
    own = F.pad(scene.logits.detach(), (0, 1))[nominees.cells, phrases.names[:, None]]
    rival = torch.stack([own, nominees.owlvit_logits + 0.3], dim=-1) + 0.8 * torch.randn(len(own), 1, 2)
    rivalry = nominees.rivalry.maximum(rival).where(broader[:, None, None], nominees.rivalry)
    return dataclasses.replace(nominees, rivalry=rivalry)


def _scene_losses(scene: Scene, logits: Tensor, boxes: list[Tensor], example: TrainingExample) -> dict[str, Tensor]:
    """`logits` are [phrases, cells]. An object counts the same however many cells it draws."""
    truth = torch.cat([*boxes, torch.zeros(1, 4)])  # the last overlaps nothing
    owners = torch.tensor([row for row, own in enumerate(boxes) for _ in own] + [0])
    ious = pairwise_iou(truth, scene.boxes.detach().clamp(0, 1))  # [objects, cells]
    overlap, objects = ious.max(0)
    cells = (overlap.maximum(iou(truth[objects], example.view.sighting.boxes)) > 0.25).nonzero()[:, 0]
    overlap, objects, rows = overlap[cells], objects[cells], owners[objects[cells]]
    share = (logits.detach()[rows, cells] / 2 + 4 * overlap).exp()
    share = share / torch.zeros(len(truth)).index_add_(0, objects, share)[objects]
    claim = share * is_right(overlap) * (example.weights * (example.phrases.names >= 0))[rows]
    fit = torch.zeros_like(logits).scatter_reduce_(0, owners[:, None].expand_as(ious), ious, "amax")
    doubted = logits.detach().sigmoid() * (fit < 0.4) * example.weights[:, None]
    return {
        "box": 3 * (box_loss(scene.boxes[cells], truth[objects]) * share).sum(),
        "fit": (_surprise(scene.fit[cells], overlap) * (share + 0.05)).sum(),
        "found": (F.softplus(-logits[rows, cells]) * claim).sum() + 0.7 * (F.softplus(logits) * doubted).sum(),
        "name": 0.3 * (F.cross_entropy(logits.T[cells], rows, reduction="none") * claim).sum(),
    }


def _judge_losses(boxes: Tensor, right: Tensor, best: Tensor, *, truth: Tensor, weights: Tensor) -> dict[str, Tensor]:
    """`truth` is [phrases, objects, 4], padded with boxes of no area."""
    with torch.no_grad():
        overlap, objects = pairwise_iou(boxes, truth).max(-1)
        counts, near, same_object = is_right(overlap), overlap > 0.35, objects[:, None] == objects[..., None]
        claimed = ((same_object & (best[:, None] > best[..., None])) * counts[:, None]).amax(-1)
        share = (right / 2 + 4 * overlap).exp() * near
        share = share / (same_object * share[:, None]).sum(-1).clamp(min=1e-9)
        nearest = truth.gather(1, objects[..., None].expand_as(boxes))
    return {
        "right": 0.5 * (_surprise(right, counts) * (1.5 * share).where(near, 1.0) * weights).sum(),
        "best": (_surprise(best, (counts - claimed).clamp(min=0)) * weights).sum(),
        "vote": 2 * (box_loss(boxes[near], nearest[near]) * share[near]).sum(),
    }


def _surprise(logits: Tensor, wanted: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")


def is_right(ious: Tensor) -> Tensor:
    """A soft step at the overlap that makes a box count."""
    return ((ious - 0.4) / 0.2).clamp(0, 1)


def box_loss(boxes: Tensor, truth: Tensor) -> Tensor:
    """GIoU, and each side's error in sizes of the object, which still pulls when the overlap is tiny."""
    hull = (torch.maximum(boxes[:, 2:], truth[:, 2:]) - torch.minimum(boxes[:, :2], truth[:, :2])).prod(1)
    union = areas(boxes) + areas(truth) - shared_area(boxes, truth)
    sizes = (truth[:, 2:] - truth[:, :2]).clamp(min=0.02).repeat(1, 2)
    errors = ((boxes - truth).abs() / sizes).log1p().mean(1)
    return 1 - iou(boxes, truth) + (hull - union) / hull.clamp(min=1e-9) + errors
