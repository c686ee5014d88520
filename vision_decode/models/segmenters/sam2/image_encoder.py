"""SAM's image encoder: a Hiera backbone, and the neck that turns its four scales into the decoder's three."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.device.precision import Placement
from vision_decode.kernels.int8 import fits_full_attention, window_attention
from vision_decode.models.layers import LayerNorm, Linear, feed_forward, full_attention
from vision_decode.models.towers import IMAGENET

_BAND_CELLS = 1024  # a processor works on about this many at a time, so that they stay in its cache


@dataclasses.dataclass(frozen=True)
class Weights:
    tensors: Mapping[str, Tensor]
    placement: Placement
    prefix: str = ""

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[self.prefix + name].float()

    def under(self, name: str) -> "Weights":
        return dataclasses.replace(self, prefix=f"{self.prefix}{name}.")

    def in_floats(self) -> "Weights":
        """For products that are too small to gain from 8 bits, or that lose too much in them."""
        return dataclasses.replace(self, placement=dataclasses.replace(self.placement, int8=False))

    def pair(self, name: str) -> tuple[Tensor, Tensor]:
        """A matrix and its bias. They are copies, since a view would keep the whole checkpoint mapped."""
        return self[name + ".weight"].flatten(1).clone(), self[name + ".bias"].clone()

    def linear(self, name: str, norm: LayerNorm | None = None) -> Linear:
        return Linear(*self.pair(name), self.placement, norm=norm, mixed=True)

    def norm(self, name: str, eps: float = 1e-5) -> LayerNorm:
        return LayerNorm(self[name + ".weight"], self[name + ".bias"], eps, self.placement)


class Embedding(NamedTuple):
    """A row for each cell of the coarse grid. The finer grids lie within it, in the order that upscaling gives."""

    coarse: Tensor  # [cells, width]
    middle: Tensor  # [cells, 2·2·width/4]
    fine: Tensor  # [cells·2·2, 2·2·width/8]


class Block:
    """Attention within windows, or over the whole grid if `window` is 0. A block that widens also halves the grid."""

    def __init__(self, weights: Weights, heads: int, window: int, eps: float) -> None:
        norm, self._heads, self._window = weights.norm("layer_norm1", eps), heads, window
        self._qkv, self._out = weights.linear("attn.qkv", norm), weights.linear("attn.proj")
        self._fc1 = weights.linear("mlp.proj_in", weights.norm("layer_norm2", eps))
        self._fc2 = weights.linear("mlp.proj_out")
        widens = len(weights["layer_norm1.bias"]) != len(weights["layer_norm2.bias"])
        self._shortcut = weights.linear("proj", norm) if widens else None
        self._int8 = weights.placement.int8
        # The model pads its windows with zeros after the norm, and attends to that padding.
        self._padding = weights.placement.exact(weights["attn.qkv.bias"])

    def __call__(self, x: Tensor) -> Tensor:
        """[y, x, width], which may be overwritten."""
        window = self._window or len(x)
        banded = x.is_cpu and len(x) ** 2 > _BAND_CELLS
        rows = window * max(1, _BAND_CELLS // (window * len(x))) if banded else len(x)
        bands = [self._updated(band, window) for band in x.split(rows)]
        return torch.cat(bands) if self._shortcut else x

    def _updated(self, x: Tensor, window: int) -> Tensor:
        attended = self._attended(self._qkv(x), window)
        if self._shortcut:
            x = _pooled(self._shortcut(x)).float()
        self._out(attended, add_to=x)
        return feed_forward(self._fc1, self._fc2, x)

    def _attended(self, qkv: Tensor, window: int) -> Tensor:
        (height, width, _), stride = qkv.shape, 2 if self._shortcut else 1
        if self._int8 and self._window and fits_full_attention(qkv, self._heads):
            return window_attention(qkv, self._padding, self._heads, window, stride)
        down, across = -(-height // window), -(-width // window)
        if height % window or width % window:
            padded = self._padding.to(qkv.dtype).repeat(down * window, across * window, 1)
            padded[:height, :width] = qkv
            qkv = padded

        def windows(grid: Tensor, side: int) -> Tensor:
            return grid.reshape(down, side, across, side, -1).transpose(1, 2).reshape(down * across, side**2, -1)

        side = window // stride
        if self._shortcut:  # only the queries are pooled
            q, k, v = qkv.chunk(3, dim=-1)
            parts = windows(_pooled(q), side), windows(k, window), windows(v, window)
            y = attention(*parts, self._heads)
        else:
            y = full_attention(windows(qkv, window), self._heads, in_int8=self._int8)
        grid = y.reshape(down, across, side, side, -1).transpose(1, 2).reshape(down * side, across * side, -1)
        return grid[: height // stride, : width // stride]


class ImageEncoder:
    def __init__(self, weights: Weights, config: Mapping[str, Any], side: int) -> None:
        backbone, placement = weights.under("vision_encoder.backbone"), weights.placement
        self._mean, self._deviation = (placement.exact(torch.tensor(values) * 255) for values in IMAGENET)
        self._kernel = placement.exact(backbone["patch_embed.projection.weight"])
        table = F.interpolate(backbone["pos_embed"], side // 4, mode="bicubic")
        repeats = side // 4 // backbone["pos_embed_window"].shape[-1]
        positions = (table + backbone["pos_embed_window"].tile(repeats, repeats))[0].permute(1, 2, 0)
        self._positions = placement.exact((positions + backbone["patch_embed.projection.bias"]).contiguous())

        self.scales: list[list[Block]] = []
        windows = config["window_size_per_stage"]
        for scale, count in enumerate(config["blocks_per_stage"]):
            first, heads, blocks = sum(map(len, self.scales)), config["num_attention_heads_per_stage"][scale], []
            for index in range(first, first + count):
                window = windows[max(scale - 1, 0) if index == first else scale]
                window = 0 if index in config["global_attention_blocks"] else window
                blocks.append(Block(backbone.under(f"blocks.{index}"), heads, window, config["layer_norm_eps"]))
            self.scales.append(blocks)

        def lateral(scale: int) -> tuple[Tensor, Tensor]:
            return weights.pair(f"vision_encoder.neck.convs.{3 - scale}")

        floats = weights.in_floats().placement
        self._fine, self._middle = (
            Linear(*_composed(lateral(scale), weights.pair(f"mask_decoder.conv_s{scale}")), floats) for scale in (0, 1)
        )
        # This is a lone image, with no mask among its prompts. The model has a learned vector to say each.
        flags = weights["no_memory_embedding"].flatten() + weights["prompt_encoder.no_mask_embed.weight"].flatten()
        matrix, bias = lateral(2)
        self._coarse, self._top = Linear(matrix, bias + flags, floats), Linear(*lateral(3), floats)

    def embed(self, pixels: Tensor) -> Tensor:
        """From uint8 [y, x, rgb] to a grid of a quarter of that side."""
        scaled = (pixels - self._mean).div_(self._deviation)[None].permute(0, 3, 1, 2)
        return F.conv2d(scaled, self._kernel, None, 4, 3)[0].permute(1, 2, 0).contiguous().add_(self._positions)

    def neck(self, scales: Sequence[Tensor]) -> Embedding:
        """From the last grid of each scale, finest first."""
        fine, middle, coarse, top = scales
        from_top = self._top(top).repeat_interleave(2, dim=0).repeat_interleave(2, dim=1)
        return Embedding(
            (self._coarse(coarse).float() + from_top).flatten(0, 1),
            _folded(self._middle(middle).float()).flatten(0, 1),
            _folded(_folded(self._fine(fine).float())).unflatten(2, (4, -1)).flatten(0, 2),
        )


def attention(q: Tensor, k: Tensor, v: Tensor, heads: int) -> Tensor:
    """Each is [batch, tokens, width]. A batch of one is shared by all."""
    count = max(len(q), len(k))
    q, k, v = (x.expand(count, -1, -1).unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def _composed(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return second[0] @ first[0], second[0] @ first[1] + second[1]


def _pooled(grid: Tensor) -> Tensor:
    rows = torch.maximum(grid[0::2], grid[1::2])
    return torch.maximum(rows[:, 0::2], rows[:, 1::2])


def _folded(grid: Tensor) -> Tensor:
    """[y, x, width] to [y/2, x/2, 2·2·width]."""
    return grid.reshape(len(grid) // 2, 2, len(grid) // 2, -1).transpose(1, 2).flatten(2)
