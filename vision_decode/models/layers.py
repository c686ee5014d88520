"""Layers that the models share. Weights are plain tensors: nothing here trains."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.device.precision import Placement


class Linear:
    """y = x·Wᵀ + b, in the placement's dtype whatever the input's."""

    def __init__(self, weight: Tensor, bias: Tensor | None, placement: Placement) -> None:
        self._dtype = placement.dtype
        self._bias = None if bias is None else bias.to(placement.device, placement.dtype, copy=True)
        weight = weight.to(placement.device, placement.dtype)
        # oneDNN repacks a bfloat16 weight on every call unless it is given a packed one.
        self._packed = (
            weight.is_cpu
            and weight.dtype == torch.bfloat16
            and torch.backends.mkldnn.is_available()
            and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, 1024) if self._packed else weight

    def __call__(self, x: Tensor, *, gelu: bool = False) -> Tensor:
        """`gelu` applies the tanh GELU to the result, fused where the library can."""
        x = x.to(self._dtype)
        if self._packed:
            activation, variant = ("gelu", "tanh") if gelu else ("none", "")
            fused: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, activation, [], variant)
            return fused
        y = F.linear(x, self._weight, self._bias)
        return F.gelu(y, approximate="tanh") if gelu else y


class LayerNorm:
    def __init__(self, weight: Tensor, bias: Tensor, eps: float, placement: Placement) -> None:
        self._weight, self._bias, self._eps = placement.exact(weight), placement.exact(bias), eps

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x.float(), self._weight.shape, self._weight, self._bias, self._eps)


def full_attention(qkv: Tensor, heads: int) -> Tensor:
    """Unmasked self-attention over one image: [tokens, 3·width] to [tokens, width]."""
    q, k, v = qkv.unflatten(1, (3, heads, -1)).permute(1, 2, 0, 3)  # each [heads, tokens, head]
    if qkv.is_cpu and qkv.dtype == torch.bfloat16:
        # One head's scores fit the cache, and this takes half the time of torch's fused CPU kernel.
        q = q * q.shape[-1] ** -0.5
        k, v = k.contiguous(), v.contiguous()
        return torch.cat([(q[head] @ k[head].T).softmax(-1) @ v[head] for head in range(heads)], dim=1)
    return F.scaled_dot_product_attention(q[None], k[None], v[None])[0].transpose(0, 1).flatten(1)
