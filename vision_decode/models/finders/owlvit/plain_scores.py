"""Scores OWL-ViT's boxes where no region head does: for other weights than the head's, and beside one of format 3."""

import torch
from torch import Tensor

from vision_decode.geometry.boxes import areas, pairwise_iou
from vision_decode.models.finders.owlvit.network import Sighting
from vision_decode.models.finders.region_head.network import Phrases
from vision_decode.models.finders.suppression import one_for_an_object

_CANDIDATES = 128  # of a phrase
_VOTE_IOU = 0.5
# For other names and then for trained ones, from a logistic fit on 161 COCO photos. They weigh a box's logit, the
# belief in the boxes like it, the phrase's best logit, the box's size, and a constant.
_WEIGHTS = ((2.075, 0.837, -0.931, 0.191, 3.211), (1.559, 0.884, -0.454, 0.107, 1.42))


class PlainScores:
    """It is called as a `RegionHead` is."""

    def __init__(self, corrections: Tensor) -> None:
        """A row for each trained name and, last, for all others."""
        self._corrections, self._weights = corrections, corrections.new_tensor(_WEIGHTS)

    def scene(self, sighting: Sighting, pooled: Tensor | None) -> Sighting:
        return sighting.without_states()

    def __call__(self, sighting: Sighting, phrases: Phrases) -> tuple[Tensor, Tensor]:
        logits = sighting.corrected_logits(phrases.queries, self._corrections[phrases.names])
        own, cells = logits.topk(min(_CANDIDATES, len(sighting.boxes)))
        boxes, beliefs = sighting.boxes[cells], own.sigmoid()[..., None]
        ious = pairwise_iou(boxes, boxes)
        ious.diagonal(dim1=1, dim2=2).fill_(1)  # a box of no area overlaps nothing
        votes = beliefs.square().clamp(min=1e-12)
        sums = (ious * (ious > _VOTE_IOU)) @ torch.cat([votes * boxes, votes, beliefs], dim=-1)
        voted = sums[..., :4] / sums[..., 4:5]
        support, size = (sums[..., 5] + 1e-9).log(), (areas(voted) + 1e-5).log()
        traits = torch.stack([own, support, own[:, :1].expand_as(own), size, torch.ones_like(own)], dim=-1)
        return voted, one_for_an_object(voted, (traits * self._weights[(phrases.names >= 0).long(), None]).sum(-1))
