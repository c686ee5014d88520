"""The region head's second stage: each box is checked against the image, and each score against the other boxes."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_decode.geometry.boxes import areas, pairwise_shared
from vision_decode.models.finders.region_head.pooling import SAMPLES, cell_weights, outline, sample_points, scaled

_EDGE_CHANNELS = 16
_SAME_OBJECT_IOU = 0.5


@dataclass(frozen=True)
class Refined:
    boxes: Tensor  # [candidates, 4] corners, not clipped
    fit: Tensor  # [candidates] the logit of its IoU with the nearest object
    features: Tensor  # [candidates, width]
    relations: Tensor  # [4, candidates, candidates] same object, looks alike, lies within, holds


class BoxRefiner(nn.Module):
    """Samples a grid over each box and a margin around it, and moves the box's sides."""

    def __init__(self, width: int, grid: int) -> None:
        super().__init__()
        self.grid = grid
        self.edges, self.query = nn.Linear(width, _EDGE_CHANNELS), nn.Linear(width, _EDGE_CHANNELS)
        self.read = nn.Linear((_EDGE_CHANNELS + 2) * SAMPLES**2 + 2, width)
        self.own = nn.Linear(width, width)
        self.mid, self.back = nn.Linear(width, width), nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.out = nn.Linear(width, 5)

    def forward(self, boxes: Tensor, features: Tensor, cells: Tensor, appearance: Tensor) -> Refined:
        """`cells` are the trunk's features on the fine grid, and `appearance` DINOv2's, of unit length."""
        grid, sizes, points = self.grid, boxes[:, 2:] - boxes[:, :2], sample_points(boxes, self.grid)
        maps = self.edges(cells).T.reshape(1, -1, grid, grid).float()
        edges = F.grid_sample(maps, points[None], align_corners=False)[0].transpose(0, 1)
        core = F.normalize(cell_weights(scaled(boxes, 0.5), grid) @ appearance, dim=-1)
        like_core = outline(core, appearance, points)
        like_query = (edges * self.query(features)[:, :, None]).mean(1)
        seen = torch.cat([edges.flatten(1), 4 * like_core - 2, 3 * like_query, (sizes + 1e-3).log() + 2], dim=1)
        x = F.silu(self.read(seen) + self.own(features))
        x = self.norm(features + x + self.back(F.silu(self.mid(x))))
        with torch.autocast(boxes.device.type, enabled=False):  # 16 bits are too few for coordinates
            raw = self.out(x.float())
        moved = boxes + 0.45 * (raw[:, :4] / 2).tanh() * sizes.repeat(1, 2)
        return Refined(moved, raw[:, 4], x, _relations(moved.detach().clamp(0, 1), (core @ core.T).float()))


class Rescorer(nn.Module):
    """Corrects a phrase's scores: a part of its best box is not another one, and what looks like that box may be."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own, self.others, self.out = nn.Linear(width, width), nn.Linear(9, width), nn.Linear(width, 1)

    def forward(self, logits: Tensor, features: Tensor, relations: Tensor) -> Tensor:
        first = logits.detach()
        belief = first.sigmoid()
        votes = (belief @ relations[0]).float() + 1e-3
        to_best = (2 * first).softmax(-1) @ relations
        to_others = (belief.square() / votes) @ relations[2:]
        best = first.amax(-1, keepdim=True).expand_as(first)
        context = torch.cat([2 * to_best, 2 * to_others.sqrt(), torch.stack([votes.log1p(), first / 3, best / 3])])
        hidden = F.silu(self.own(features) + self.others(context.permute(1, 2, 0)))
        corrected: Tensor = logits + self.out(hidden)[..., 0].float()
        return corrected


def _relations(boxes: Tensor, likeness: Tensor) -> Tensor:
    shared, sizes = pairwise_shared(boxes, boxes), areas(boxes).clamp(min=1e-9)
    same = (shared > _SAME_OBJECT_IOU * (sizes[:, None] + sizes - shared)).float()
    within = (shared / sizes).square() * (1 - same)  # the column's box within the row's
    return torch.stack([same, likeness, within, within.T])
