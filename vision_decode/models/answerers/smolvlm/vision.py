"""SmolVLM's SigLIP tower and the connector into the decoder."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vision_decode.device.precision import Placement
from vision_decode.errors import InvalidRequest
from vision_decode.models.layers import LayerNorm, Linear
from vision_decode.models.towers import PatchEmbedding, TowerBlock, joined, stored_norm

_TOWER = "model.vision_model."


def _block(weights: Mapping[str, Tensor], prefix: str, config: Any, placement: Placement) -> TowerBlock:
    def linear(*names: str, norm: LayerNorm | None = None) -> Linear:
        return Linear(*joined(weights, *(prefix + name for name in names)), placement, norm=norm, mixed=True)

    def norm(name: str) -> LayerNorm:
        return stored_norm(weights, prefix + name, config, placement)

    return TowerBlock(
        qkv=linear("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", norm=norm("layer_norm1")),
        out=linear("self_attn.out_proj"),
        fc1=linear("mlp.fc1", norm=norm("layer_norm2")),
        fc2=linear("mlp.fc2"),
        heads=config.num_attention_heads,
    )


class VisionTower:
    """One square tile in; patch features at three depths and the decoder's image tokens out."""

    STAGES = 3

    def __init__(
        self, weights: Mapping[str, Tensor], config: Any, placement: Placement, input_size: int | None = None
    ) -> None:
        """With a smaller `input_size` the blocks run on fewer cells, which are then stretched to the full `grid`."""
        vision = config.vision_config
        sizes = [vision.image_size * quarters // 4 for quarters in (4, 3, 2)]
        if input_size is not None and (type(input_size) is not int or input_size not in sizes):
            raise InvalidRequest(f"input_size is {input_size!r}; it must be {sizes[0]}, {sizes[1]} or {sizes[2]}")
        self.image_size: int = input_size or vision.image_size
        self.seen_grid: int = self.image_size // vision.patch_size
        self._merge: int = config.scale_factor
        self.grid: int = vision.image_size // vision.patch_size
        self.token_count = (self.grid // self._merge) ** 2
        parts = ("patch_embedding.weight", "patch_embedding.bias", "position_embedding.weight")
        kernel, bias, positions = (weights[f"{_TOWER}embeddings.{part}"] for part in parts)
        self._embed = PatchEmbedding(kernel, bias, positions, self.seen_grid, placement, ([0.5] * 3, [0.5] * 3))
        self._blocks = [
            _block(weights, f"{_TOWER}encoder.layers.{index}.", vision, placement)
            for index in range(vision.num_hidden_layers)
        ]
        norm = f"{_TOWER}post_layernorm."
        self._norm = LayerNorm(weights[norm + "weight"], weights[norm + "bias"], vision.layer_norm_eps, placement)
        self._connector = Linear(weights["model.connector.modality_projection.proj.weight"], None, placement)

    def pixels(self, image: Image.Image) -> Tensor:
        """The whole image stretched to one tile, so that fractions of it need no mapping back."""
        tile = image.resize((self.image_size, self.image_size), Image.Resampling.LANCZOS, reducing_gap=3.0)
        return torch.from_numpy(np.array(tile))  # uint8 [y, x, rgb]

    def embed(self, pixels: Tensor) -> Tensor:
        return self._embed(pixels)

    def stage(self, index: int, x: Tensor) -> Tensor:
        """A third of the blocks. The engine runs decode steps between stages."""
        count, x = len(self._blocks), x.clone()
        for block in self._blocks[count * index // self.STAGES : count * (index + 1) // self.STAGES]:
            block.update(x)
        return self._norm(x) if index == self.STAGES - 1 else x

    def tokens(self, features: Tensor) -> Tensor:
        side = self.grid // self._merge
        merged = features.view(side, self._merge, side, self._merge, -1).permute(0, 2, 1, 3, 4)
        return self._connector(merged.reshape(side * side, -1)).float()
