"""SmolVLM's Llama decoder over a flat run of tokens. The caller owns attention, and so the KV cache."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vision_decode.device.precision import Placement
from vision_decode.kernels.decoder import CompiledDecoder
from vision_decode.kernels.int8 import GROUP
from vision_decode.kv.attention import Attend, PagedAttention, StepAttention
from vision_decode.models.layers import LayerNorm, Linear

_TEXT = "model.text_model."
_NO_PROBES = torch.zeros(0, dtype=torch.long)


@dataclass(frozen=True)
class Probed:
    """What every layer held at the probed tokens."""

    queries: Tensor  # [layers, probes, heads, head]
    keys: Tensor  # [layers, probes, kv heads, head]
    hidden: Tensor  # [layers, probes, width]


class _Layer:
    def __init__(self, weights: Mapping[str, Tensor], prefix: str, config: Any, placement: Placement) -> None:
        def matrix(name: str) -> Tensor:
            return weights[f"{prefix}{name}_proj.weight"]

        def norm(name: str) -> LayerNorm:
            return LayerNorm(weights[f"{prefix}{name}_layernorm.weight"], None, config.rms_norm_eps, placement)

        # Rope pairs value i of a head with value i + half. Side by side they are one complex number.
        q, k = (
            matrix(name).unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            for name in ("self_attn.q", "self_attn.k")
        )
        self.qkv = Linear(torch.cat([q, k, matrix("self_attn.v")]), None, placement, norm=norm("input"), fine=True)
        self.out = Linear(matrix("self_attn.o"), None, placement, fine=True)
        gate_up = torch.cat([matrix("mlp.gate"), matrix("mlp.up")])
        self.gate_up = Linear(gate_up, None, placement, norm=norm("post_attention"), fine=True)
        self.down = Linear(matrix("mlp.down"), None, placement, gated=True, fine=True)


class Decoder:
    def __init__(self, weights: Mapping[str, Tensor], config: Any, placement: Placement) -> None:
        text = config.text_config
        self.heads: int = text.num_attention_heads
        self.kv_heads: int = text.num_key_value_heads
        self.head_size: int = text.head_dim
        self.layer_count: int = text.num_hidden_layers
        self._dtype = placement.dtype
        self._layers = [
            _Layer(weights, f"{_TEXT}layers.{index}.", text, placement) for index in range(self.layer_count)
        ]
        self._compiled = None
        if placement.int8 and self.head_size == GROUP:
            parts = [(layer.qkv, layer.out, layer.gate_up, layer.down) for layer in self._layers]
            self._compiled = CompiledDecoder(
                [[part.int8 for part in layer if part.int8] for layer in parts], self.heads
            )
        self.final_norm = LayerNorm(weights[_TEXT + "norm.weight"], None, text.rms_norm_eps, placement)
        self.logits = Linear(weights["lm_head.weight"], None, placement, norm=self.final_norm)
        # A copy, so that nothing keeps the checkpoint's file mapped.
        self._embedding = weights[_TEXT + "embed_tokens.weight"].to(placement.device, copy=True)
        exponents = torch.arange(0, self.head_size, 2, dtype=torch.float32) / self.head_size
        frequencies = 1.0 / text.rope_parameters["rope_theta"] ** exponents
        angles = torch.arange(text.max_position_embeddings)[:, None] * frequencies
        self._turns = torch.complex(angles.cos(), angles.sin()).to(placement.device)

    def embed(self, ids: Tensor) -> Tensor:
        return self._embedding.index_select(0, ids).float()

    def run(
        self, x: Tensor, positions: Tensor, attend: Attend, probes: Tensor | None = None
    ) -> tuple[Tensor, Probed | None]:
        """The last layer's output [tokens, width], and every layer's state at the indices in `probes`."""
        heads = [self.heads, self.kv_heads, self.kv_heads]
        seen: list[tuple[Tensor, Tensor, Tensor]] = []
        x = x.clone()
        if self._compiled and isinstance(attend, StepAttention) and isinstance(attend.attention, PagedAttention):
            indices = _NO_PROBES if probes is None else probes
            qkv, hidden = self._compiled(x, self._turns, attend.attention.compiled, indices, attend.abandoned)
            attend.check()
            if probes is None:
                return x, None
            q, k, _ = qkv.unflatten(2, (-1, self.head_size)).split_with_sizes(heads, dim=2)
            return x, Probed(q, k, hidden)
        turns = self._turns[positions][:, None]
        for index, layer in enumerate(self._layers):
            qkv = layer.qkv(x).float().view(len(x), -1, self.head_size)
            qkv.view(torch.complex64)[:, : -self.kv_heads].mul_(turns)  # values do not turn
            q, k, v = qkv.to(self._dtype).split_with_sizes(heads, dim=1)
            layer.out(attend(index, q, k, v), add_to=x)
            layer.down(layer.gate_up(x), add_to=x)
            if probes is not None:
                seen.append((q.index_select(0, probes), k.index_select(0, probes), x.index_select(0, probes)))
        return x, Probed(*map(torch.stack, zip(*seen, strict=True))) if seen else None
