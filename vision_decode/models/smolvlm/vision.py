"""SmolVLM's SigLIP tower and the connector into the decoder."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vision_decode.device.precision import Placement
from vision_decode.models.layers import LayerNorm, Linear, full_attention

_TOWER = "model.vision_model."


class _Block:
    def __init__(self, weights: Mapping[str, Tensor], prefix: str, config: Any, placement: Placement) -> None:
        def linear(*names: str, norm: LayerNorm | None = None) -> Linear:
            weight, bias = (torch.cat([weights[f"{prefix}{n}.{part}"] for n in names]) for part in ("weight", "bias"))
            return Linear(weight, bias, placement, norm=norm)

        def norm(name: str) -> LayerNorm:
            weight, bias = weights[f"{prefix}{name}.weight"], weights[f"{prefix}{name}.bias"]
            return LayerNorm(weight, bias, config.layer_norm_eps, placement)

        self._heads, self._int8 = config.num_attention_heads, placement.int8
        self._qkv = linear("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", norm=norm("layer_norm1"))
        self._out = linear("self_attn.out_proj")
        self._fc1, self._fc2 = linear("mlp.fc1", norm=norm("layer_norm2")), linear("mlp.fc2")

    def update(self, x: Tensor) -> None:
        self._out(full_attention(self._qkv(x), self._heads, in_int8=self._int8), add_to=x)
        self._fc2(self._fc1(x, gelu=True), add_to=x)


class VisionTower:
    """One square tile in; patch features at three depths and the decoder's image tokens out."""

    STAGES = 3

    def __init__(self, weights: Mapping[str, Tensor], config: Any, placement: Placement) -> None:
        vision = config.vision_config
        self.image_size: int = vision.image_size
        self._patch: int = vision.patch_size
        self._merge: int = config.scale_factor
        self.grid = self.image_size // self._patch
        self.token_count = (self.grid // self._merge) ** 2
        patches = f"{_TOWER}embeddings.patch_embedding."
        # Fine detail is small beside a patch's brightness, and would be lost in 8 bits.
        in_floats = dataclasses.replace(placement, int8=False)
        self._patches = Linear(weights[patches + "weight"].flatten(1), weights[patches + "bias"], in_floats)
        self._positions = placement.exact(weights[f"{_TOWER}embeddings.position_embedding.weight"])
        self._blocks = [
            _Block(weights, f"{_TOWER}encoder.layers.{index}.", vision, placement)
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
        scaled = pixels.float() / 127.5 - 1
        cut = scaled.view(self.grid, self._patch, self.grid, self._patch, 3).permute(0, 2, 4, 1, 3)
        return self._positions + self._patches(cut.reshape(self.grid**2, -1))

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
