"""A head that was tuned on a user's photos, beside the one that it started from."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_decode.models.finders.owlvit.network import Sighting
from vision_decode.models.finders.region_head.network import Phrases, RegionHead, Scene


class TunedHead(nn.Module):
    """A few photos of one kind make a head forget all else, so the tuned one answers only for what it was taught."""

    taught: Tensor

    def __init__(self, general: RegionHead, own: RegionHead) -> None:
        """The names of `own` begin with those of `general`."""
        super().__init__()
        self.general, self.own, self.shape = general, own, own.shape
        self.register_buffer("taught", torch.arange(len(own.shape.names)) >= len(general.shape.names))

    def scene(self, sighting: Sighting, pooled: Tensor | None) -> tuple[Scene, Scene]:
        return self.general.scene(sighting, pooled), self.own.scene(sighting, pooled)

    def forward(self, scenes: tuple[Scene, Scene], phrases: Phrases) -> tuple[Tensor, Tensor]:
        taught, known = F.pad(self.taught, (0, 1))[phrases.names], len(self.general.shape.names)
        others = dataclasses.replace(phrases, names=phrases.names.where(~taught, -1), rivals=phrases.rivals[:, :known])
        (boxes, scores), (own_boxes, own_scores) = self.general(scenes[0], others), self.own(scenes[1], phrases)
        return own_boxes.where(taught[:, None, None], boxes), own_scores.where(taught[:, None], scores)
