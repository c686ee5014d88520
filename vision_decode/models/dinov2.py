"""DINOv2-small, frozen, which shows the region head and lessons what is in a box, and where objects end."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from vision_decode.device.precision import Placement
from vision_decode.models.checkpoints import fingerprint, folder_of, reading_checkpoint
from vision_decode.models.layers import Linear
from vision_decode.models.packed import kept_packed
from vision_decode.models.towers import (
    IMAGENET,
    PatchEmbedding,
    TowerBlock,
    joined,
    regridded,
    resized_tile,
    stored_norm,
    unit_stack,
)

REPO = "facebook/dinov2-small"
SUBFOLDER = "dinov2-small"
FILES = ("config.json", "model.safetensors")
_DEPTHS = 3


class Dinov2:
    def __init__(self, beside: str | Path, seen_grid: int, grid: int, placement: Placement) -> None:
        """`beside` is the SmolVLM's source. The blocks run on `seen_grid`, and the result is stretched to `grid`."""
        self._read(folder_of(REPO, FILES, beside), placement, seen_grid, grid)

    @kept_packed
    def _read(self, folder: Path, placement: Placement, seen_grid: int, grid: int) -> None:
        from transformers import AutoConfig

        with reading_checkpoint(folder, "DINOv2"):
            config, weights = AutoConfig.from_pretrained(folder), load_file(folder / "model.safetensors")
            kernel, bias = (weights[f"embeddings.patch_embeddings.projection.{part}"] for part in ("weight", "bias"))
            table = weights["embeddings.position_embeddings"].float()
            self._class_token = placement.exact(weights["embeddings.cls_token"][0, 0] + table[0, 0])
            self._embed = PatchEmbedding(kernel, bias, table[0, 1:], seen_grid, placement, IMAGENET)
            self._blocks = [
                _block(weights, f"encoder.layer.{index}.", config, placement)
                for index in range(config.num_hidden_layers)
            ]
            self._norm = stored_norm(weights, "layernorm", config, placement)
        self.identity, self.width = fingerprint(kernel), len(kernel)
        self.side, self._grid = seen_grid * config.patch_size, grid

    def __call__(self, pixels: Tensor) -> Tensor:
        """From a square uint8 tile [y, x, rgb] to [depths, cells, width]."""
        return self.of_each([pixels])[0]

    def of_each(self, tiles: Iterable[Tensor]) -> list[Tensor]:
        x, seen = torch.stack([self._embed(resized_tile(tile, self.side)) for tile in tiles]), []
        # The class token takes the last cell's place, as it did when the region heads were trained.
        x[:, -1], count = self._class_token, len(self._blocks)
        for depth in range(_DEPTHS):
            for block in self._blocks[count * depth // _DEPTHS : count * (depth + 1) // _DEPTHS]:
                block.update(x.squeeze(0))
            seen.append(self._norm(x) if depth == _DEPTHS - 1 else x.clone())
            seen[-1][:, -1] = seen[-1][:, -2]
        return [unit_stack([regridded(cells, self._grid) for cells in depths]) for depths in zip(*seen, strict=True)]


def _block(weights: Mapping[str, Tensor], prefix: str, config: Any, placement: Placement) -> TowerBlock:
    def linear(*names: str, norm: str | None = None, gain: str | None = None) -> Linear:
        weight, bias = joined(weights, *(prefix + name for name in names))
        if gain:
            factor = weights[f"{prefix}{gain}.lambda1"]
            weight, bias = weight * factor[:, None], bias * factor
        before = stored_norm(weights, prefix + norm, config, placement) if norm else None
        return Linear(weight, bias, placement, norm=before, mixed=True)

    return TowerBlock(
        qkv=linear(*(f"attention.attention.{name}" for name in ("query", "key", "value")), norm="norm1"),
        out=linear("attention.output.dense", gain="layer_scale1"),
        fc1=linear("mlp.fc1", norm="norm2"),
        fc2=linear("mlp.fc2", gain="layer_scale2"),
        heads=config.num_attention_heads,
    )
