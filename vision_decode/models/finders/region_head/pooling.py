"""What DINOv2's grid of cells says about each box."""

import torch
import torch.nn.functional as F
from torch import Tensor

FINER = 4 / 3  # DINOv2's grid than OWL-ViT's
SAMPLES = 8  # a side, over a box and its margin
_REACH = 0.8  # from a box's centre, in sizes of the box


def scaled(boxes: Tensor, factor: float) -> Tensor:
    """About each box's centre."""
    growth = (boxes[:, 2:] - boxes[:, :2]) * (factor - 1) / 2
    return boxes + torch.cat([-growth, growth], dim=1)


def cell_weights(boxes: Tensor, grid: int) -> Tensor:
    """[boxes, cells]: weights that average a square grid over each box."""
    edges = torch.arange(grid + 1, device=boxes.device) / grid
    covered = torch.minimum(boxes[:, 2:, None], edges[1:]) - torch.maximum(boxes[:, :2, None], edges[:-1])
    covered = covered.clamp(min=0)
    x, y = (covered / covered.sum(-1, keepdim=True).clamp(min=1e-6)).unbind(1)
    return (y[:, :, None] * x[:, None, :]).flatten(1)


def sample_points(boxes: Tensor, grid: int) -> Tensor:
    """[boxes, samples, 2], as `grid_sample` takes them."""
    steps = torch.linspace(-1, 1, SAMPLES, device=boxes.device)
    offsets = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1).flatten(0, 1)
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    return 2 * (centres[:, None] + (_REACH * sizes[:, None] + 0.4 / grid) * offsets) - 1


def outline(core: Tensor, cells: Tensor, points: Tensor) -> Tensor:
    """[boxes, samples]: likeness to each box's middle, which outlines an object of any class."""
    grid = round(len(cells) ** 0.5)
    likeness = (F.normalize(core, dim=1) @ cells.T).view(-1, 1, grid, grid)
    return F.grid_sample(likeness.float(), points[:, None], align_corners=False).flatten(1)


def pooled(boxes: Tensor, cells: Tensor) -> Tensor:
    """From [cells, width] to [boxes, 2 · width + samples]: each box's middle, its whole, and its `outline`."""
    grid = round(len(cells) ** 0.5)
    core, whole = (cell_weights(scaled(boxes, share), grid) @ cells for share in (0.5, 0.9))
    return torch.cat([core, whole, outline(core, cells, sample_points(boxes, grid)) / cells.shape[1] ** 0.5], dim=1)
