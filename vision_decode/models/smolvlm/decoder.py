"""SmolVLM's Llama decoder over a flat run of tokens. The caller owns attention, and so the KV cache."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.device.precision import Placement
from vision_decode.kv.attention import Attend
from vision_decode.models.layers import Linear

_TEXT = "model.text_model."


@dataclass(frozen=True)
class Probed:
    """What every layer held at the probed tokens."""

    queries: Tensor  # [layers, probes, heads, head]
    keys: Tensor  # [layers, probes, kv heads, head]
    hidden: Tensor  # [layers, probes, width]


class _Layer:
    def __init__(self, weights: Mapping[str, Tensor], prefix: str, placement: Placement) -> None:
        def linear(*names: str) -> Linear:
            return Linear(torch.cat([weights[f"{prefix}{name}_proj.weight"] for name in names]), None, placement)

        self.attention_norm = placement.exact(weights[prefix + "input_layernorm.weight"])
        self.mlp_norm = placement.exact(weights[prefix + "post_attention_layernorm.weight"])
        self.qkv = linear("self_attn.q", "self_attn.k", "self_attn.v")
        self.out = linear("self_attn.o")
        self.gate_up = linear("mlp.gate", "mlp.up")
        self.down = linear("mlp.down")


class Decoder:
    def __init__(self, weights: Mapping[str, Tensor], config: Any, placement: Placement) -> None:
        text = config.text_config
        self.heads: int = text.num_attention_heads
        self.kv_heads: int = text.num_key_value_heads
        self.head_size: int = text.head_dim
        self.layer_count: int = text.num_hidden_layers
        self._eps: float = text.rms_norm_eps
        self._dtype = placement.dtype
        self._layers = [_Layer(weights, f"{_TEXT}layers.{index}.", placement) for index in range(self.layer_count)]
        self._norm = placement.exact(weights[_TEXT + "norm.weight"])
        self._embedding = weights[_TEXT + "embed_tokens.weight"].to(placement.device)
        self._lm_head_rows = weights["lm_head.weight"]
        self._lm_head = Linear(self._lm_head_rows, None, placement)
        exponents = torch.arange(0, self.head_size, 2, dtype=torch.float32) / self.head_size
        self._frequencies = placement.exact(1.0 / text.rope_parameters["rope_theta"] ** exponents)

    def embed(self, ids: Tensor) -> Tensor:
        return self._embedding[ids].float()

    def run(
        self, x: Tensor, positions: Tensor, attend: Attend, probes: Tensor | None = None
    ) -> tuple[Tensor, Probed | None]:
        """The last layer's output [tokens, width], and every layer's state at the indices in `probes`."""
        angles = positions[:, None, None] * self._frequencies
        cos, sin = torch.cat([angles.cos(), angles.cos()], -1), torch.cat([-angles.sin(), angles.sin()], -1)
        seen: list[tuple[Tensor, Tensor, Tensor]] = []
        for index, layer in enumerate(self._layers):
            qkv = layer.qkv(self._normed(x, layer.attention_norm)).unflatten(1, (-1, self.head_size))
            qk, v = qkv.split([self.heads + self.kv_heads, self.kv_heads], dim=1)
            rotated = torch.addcmul(qk * cos, qk.roll(self.head_size // 2, -1), sin).to(self._dtype)
            q, k = rotated.split([self.heads, self.kv_heads], dim=1)
            x = x + layer.out(attend(index, q, k, v))
            gate, up = layer.gate_up(self._normed(x, layer.mlp_norm)).chunk(2, dim=-1)
            x = x.add_(layer.down(F.silu(gate).mul_(up)))
            if probes is not None:
                seen.append((q[probes], k[probes], x[probes]))
        return x, Probed(*map(torch.stack, zip(*seen, strict=True))) if seen else None

    def final_norm(self, hidden: Tensor) -> Tensor:
        return self._normed(hidden, self._norm)

    def logits(self, hidden: Tensor) -> Tensor:
        return self._lm_head(self.final_norm(hidden))

    def output_rows(self, ids: list[int]) -> Tensor:
        """Rows of the output layer, for reading a few logits without computing all of them."""
        return self._lm_head_rows[ids].to(self._norm.device, torch.float32)

    def _normed(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, weight.shape, weight, self._eps)
