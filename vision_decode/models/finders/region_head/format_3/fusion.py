"""Weighs the region head's boxes and OWL-ViT's against each other, and gives one scored list.

The two make different mistakes: OWL-ViT draws tighter boxes and finds smaller things, and the
head has the VLM's word on whether the thing is there. The fusion reads only their scores and how
their boxes overlap, so it knows no class.
"""

import json
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_decode.geometry.boxes import areas, pairwise_iou, pairwise_shared
from vision_decode.models.finders.owlvit.network import Sighting
from vision_decode.models.finders.region_head.format_3.network import HeadShape, RegionHead
from vision_decode.models.finders.region_head.network import calibrated

_NOMINEES = 96  # from each of the two
_TRAITS = 24
_WIDTH = 32
_VOTE_IOU = 0.5


@dataclass(frozen=True)
class Opinion:
    """The region head's, about some phrases."""

    boxes: Tensor  # [candidates, 4]
    logits: Tensor  # [phrases, candidates] calibrated
    presence: Tensor  # [phrases] the VLM's yes less its no
    names: Tensor  # [phrases] index among the head's names, or -1


@dataclass(frozen=True)
class Ballot:
    """For each phrase, the head's best boxes and then OWL-ViT's."""

    boxes: Tensor  # [phrases, nominees, 4]
    traits: Tensor  # [phrases, nominees, traits]
    prior: Tensor  # [phrases, nominees, 2] the logit and the log of the vote that an untrained fusion gives
    names: Tensor  # [phrases]


class Fusion(nn.Module):
    corrections: Tensor
    calibration: Tensor

    def __init__(self, name_count: int, query_width: int) -> None:
        super().__init__()
        # What training added to OWL-ViT's query and to its logits, for each trained name and, last, for all others.
        self.register_buffer("corrections", torch.zeros(name_count + 1, query_width + 1))
        self.register_buffer("calibration", torch.tensor([[1.0, 0.0], [1.0, 0.0]]))  # as the head's
        self.direct, self.out = nn.Linear(_TRAITS, 2), nn.Linear(_WIDTH, 2)
        self.hidden = nn.Sequential(nn.Linear(_TRAITS, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU())

    def ballot(self, opinion: Opinion, sighting: Sighting, queries: Tensor) -> Ballot:
        count = min(_NOMINEES, len(opinion.boxes), len(sighting.boxes))
        ours, our_boxes = opinion.logits.topk(count)
        theirs, their_boxes = sighting.corrected_logits(queries, self.corrections[opinion.names]).topk(count)
        boxes = torch.cat([opinion.boxes[our_boxes], sighting.boxes[their_boxes]], dim=1)
        own = torch.cat([ours, theirs], dim=1).clamp(min=-10)
        support = _support(boxes, own.sigmoid())
        from_owlvit = torch.cat([torch.zeros_like(ours), torch.ones_like(theirs)], dim=1)
        about_phrase = (opinion.presence / 3, (opinion.names >= 0).float())
        traits = [
            (support + 2e-3).log() / 2 + 1,
            2 * support[..., :4],
            torch.stack([own / 3 + 1, from_owlvit, *(value[:, None].expand_as(own) for value in about_phrase)], dim=-1),
            (boxes[..., 2:] - boxes[..., :2] + 1e-3).log() / 2 + 1,
        ]
        belief = 0.95 * support[..., :2].mean(-1) + 0.05 * own.sigmoid()
        prior = torch.stack([belief.logit(1e-6), 2 * (F.logsigmoid(own) + from_owlvit)], dim=-1)
        return Ballot(boxes, torch.cat(traits, dim=-1), prior, opinion.names)

    def forward(self, ballot: Ballot) -> tuple[Tensor, Tensor]:
        """Each nominee as the weighted mean of the boxes like it [phrases, nominees, 4], and its logit."""
        logits, votes = (ballot.prior + self.direct(ballot.traits) + self.out(self.hidden(ballot.traits))).unbind(-1)
        votes = (votes - votes.amax(1, keepdim=True)).clamp(min=-20).exp()[..., None]
        ious = pairwise_iou(ballot.boxes, ballot.boxes)
        weights = (ious * (ious > _VOTE_IOU)).square()
        weights.diagonal(dim1=1, dim2=2).fill_(1)  # a box of no area overlaps nothing
        sums = weights @ torch.cat([votes * ballot.boxes, votes], dim=-1)
        return sums[..., :4] / sums[..., 4:], calibrated(logits, ballot.names, self.calibration)


class FusedHead(RegionHead):
    """All that a file of format 3 holds."""

    def __init__(self, shape: HeadShape, query_width: int, base_model: str) -> None:
        super().__init__(shape)
        self.arbiter, self.base_model = Fusion(len(shape.names), query_width), base_model  # SmolVLM's identity

    @classmethod
    def stored(cls, metadata: dict[str, str], tensors: dict[str, Tensor]) -> "FusedHead":
        shape, query_width = json.loads(metadata["shape"]), tensors["arbiter.corrections"].shape[1] - 1
        head = cls(HeadShape(**{**shape, "names": tuple(shape["names"])}), query_width, metadata["base_model"])
        head.load_state_dict(tensors)
        return head

    @property
    def corrections(self) -> Tensor:
        return self.arbiter.corrections


def _support(boxes: Tensor, beliefs: Tensor) -> Tensor:
    """[phrases, nominees, 14]: pairs of the head's belief and OWL-ViT's, in boxes that relate to each in some way.

    The best that is the same object, that fits closely, that holds it and that lies within it; the
    sum for the same object; and the best and the sum in the whole image.
    """
    shared, sizes = pairwise_shared(boxes, boxes), areas(boxes).clamp(min=1e-9)
    own, other = sizes[..., None], sizes[:, None]
    ious = shared / (own + other - shared)
    same = ((ious - 0.35) / 0.3).clamp(0, 1)
    relations = (same, ious**3, (shared / own).square() * (1 - same), (shared / other).square() * (1 - same))
    related = [(relation * beliefs[:, None]).unflatten(2, (2, -1)) for relation in relations]
    whole = beliefs.unflatten(1, (2, -1))[:, None]
    parts = [*(part.amax(-1) for part in related), related[0].sum(-1), whole.amax(-1), whole.sum(-1)]
    return torch.cat(torch.broadcast_tensors(*parts), dim=-1)
