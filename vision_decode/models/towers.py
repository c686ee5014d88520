"""What the vision transformers share: patches in, and blocks of attention."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.device.precision import Placement
from vision_decode.kernels.int8 import Activation
from vision_decode.models.layers import LayerNorm, Linear, add_attention, feed_forward

Colours = tuple[Sequence[float], Sequence[float]]  # the mean and the deviation of red, green and blue, out of 1
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def regridded(cells: Tensor, grid: int, mode: str = "bilinear") -> Tensor:
    """[cells, width] on one square grid to the same on another."""
    side = round(len(cells) ** 0.5)
    if side == grid:
        return cells
    resized = F.interpolate(cells.view(1, side, side, -1).permute(0, 3, 1, 2), (grid, grid), mode=mode)
    return resized.permute(0, 2, 3, 1).reshape(grid**2, -1).contiguous()


def resized_tile(pixels: Tensor, side: int) -> Tensor:
    """A square uint8 tile [y, x, rgb] at another size, as floats. Rounding them would move OWL-ViT's scores."""
    if len(pixels) == side:
        return pixels
    if not pixels.is_cpu:
        return F.interpolate(pixels.permute(2, 0, 1)[None].float(), side, mode="bicubic")[0].permute(1, 2, 0)
    x, (rows, weights) = pixels.float(), _bicubic_taps(len(pixels), side)
    for _ in range(2):  # the same as sums of whole rows, in an eighth of the time
        x = F.embedding_bag(rows, x.reshape(len(pixels), -1), per_sample_weights=weights, mode="sum").T
    return x.reshape(3, side, side).permute(1, 2, 0)


def shrunk_tile(pixels: Tensor, side: int) -> Tensor:
    """As `resized_tile`, from a larger tile. On a CPU it stays uint8, for which torch has a fast path."""
    planes = pixels.permute(2, 0, 1)[None]
    smaller = F.interpolate(planes if pixels.is_cpu else planes.float(), side, mode="bicubic", antialias=True)
    return smaller[0].permute(1, 2, 0)


@cache
def _bicubic_taps(before: int, after: int) -> tuple[Tensor, Tensor]:
    matrix = F.interpolate(torch.eye(before)[None, None], (after, before), mode="bicubic")[0, 0]
    rows = matrix.abs().topk(4).indices
    return rows, matrix.gather(1, rows)


def unit_stack(parts: Sequence[Tensor]) -> Tensor:
    """Stacked, with each row's mean square at 1. On a CPU, `F.rms_norm` takes three times as long."""
    x = torch.stack(list(parts))
    return x.mul_((torch.linalg.vector_norm(x, dim=-1, keepdim=True).square() / x.shape[-1] + 1e-6).rsqrt())


def joined(weights: Mapping[str, Tensor], *layers: str) -> tuple[Tensor, Tensor]:
    """The weight and the bias of one layer that does the work of all `layers`."""
    weight, bias = (torch.cat([weights[f"{layer}.{part}"] for layer in layers]) for part in ("weight", "bias"))
    return weight, bias


def stored_norm(weights: Mapping[str, Tensor], name: str, config: Any, placement: Placement) -> LayerNorm:
    return LayerNorm(weights[name + ".weight"], weights[name + ".bias"], config.layer_norm_eps, placement)


@dataclasses.dataclass(frozen=True)
class TowerBlock:
    qkv: Linear
    out: Linear
    fc1: Linear
    fc2: Linear
    heads: int
    activation: Activation = "gelu"

    def update(self, x: Tensor) -> None:
        add_attention(self.qkv, self.out, x, self.heads)
        feed_forward(self.fc1, self.fc2, x, self.activation)


class PatchEmbedding:
    def __init__(
        self, kernel: Tensor, bias: Tensor | None, positions: Tensor, grid: int, placement: Placement, colours: Colours
    ) -> None:
        self._patch = kernel.shape[-1]
        mean, deviation = (255 * torch.tensor(values) for values in colours)
        kernel = kernel.flatten(2) / deviation[:, None]
        # Fine detail is small beside a patch's mean colour, and would be lost in 8 bits. So the two go apart.
        self._detail = Linear(kernel.flatten(1), bias, placement, fine=True)
        self._colour, self._mean = placement.exact(kernel.sum(2).T), placement.exact(mean)
        self._positions = placement.exact(regridded(positions.float(), grid, "bicubic")).view(grid, grid, -1)

    def __call__(self, pixels: Tensor) -> Tensor:
        """From [..., y, x, rgb] to [..., cells, width]. A picture smaller than the grid lies in its top left corner."""
        rows, columns = (side // self._patch for side in pixels.shape[-3:-1])
        cut = pixels.reshape(-1, rows, self._patch, columns, self._patch, 3).permute(0, 1, 3, 5, 2, 4)
        patches = cut.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        patches = patches.view(*pixels.shape[:-3], rows * columns, 3, -1)
        colours = patches.mean(-1)
        x = ((colours - self._mean) @ self._colour).add_(self._positions[:rows, :columns].flatten(0, 1))
        return self._detail(patches.sub_(colours[..., None]).flatten(-2), add_to=x)
