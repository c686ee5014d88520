"""Layers that the models share. Weights are plain tensors: nothing here trains.

Each layer is written once in plain torch, which is the reference. In int8 the same call goes to
a compiled kernel.
"""

import platform

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.device.precision import Placement
from vision_decode.kernels import int8

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"
_ONEDNN_PRODUCTS = 2**24  # with fewer, packing the weights takes longer than it saves


class LayerNorm:
    """With no bias it is an RMS norm."""

    def __init__(self, weight: Tensor, bias: Tensor | None, eps: float, placement: Placement) -> None:
        self.weight, self.bias, self.eps = placement.exact(weight), None if bias is None else placement.exact(bias), eps

    def __call__(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return F.rms_norm(x.float(), self.weight.shape, self.weight, self.eps)
        return F.layer_norm(x.float(), self.weight.shape, self.weight, self.bias, self.eps)


class Linear:
    """y = x·Wᵀ + b, in the placement's dtype whatever the input's.

    What comes just before or after a product is part of it, so that a kernel can fuse them: x goes
    through `norm` first, or with `gated` it is [gate, up] and stands for silu(gate)·up. In int8, `fine` weights have a
    scale for each 64, not one for a row, which takes 6% more memory. A `sample` of rows, as `prepared` gives them,
    makes inputs like them round more finely. `mixed` is faster for many rows that come through a norm, and as exact
    unless a few inputs are a hundred times the rest, as in a language model.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        placement: Placement,
        *,
        norm: LayerNorm | None = None,
        gated: bool = False,
        fine: bool = False,
        sample: Tensor | None = None,
        mixed: bool = False,
    ) -> None:
        self.int8 = None
        if placement.int8:
            fused = (norm.weight, norm.bias, norm.eps) if norm else None
            self.int8 = int8.Int8Matrix(weight, bias, fused, gated, fine, sample, mixed)
            return
        self._dtype, self.norm, self._gated = placement.dtype, norm, gated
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

    def __call__(self, x: Tensor, *, gelu: bool = False, silu: bool = False, add_to: Tensor | None = None) -> Tensor:
        """`gelu` (its tanh form) or `silu` applies to the result. `add_to` receives it in place, and is returned."""
        if self.int8:
            return self.int8(x, "gelu" if gelu else "silu" if silu else None, add_to)
        y = self.product(self.prepared(x).to(self._dtype), gelu=gelu)
        y = F.silu(y, inplace=True) if silu else y
        return y if add_to is None else add_to.add_(y)

    def product(self, prepared: Tensor, *, gelu: bool = False) -> Tensor:
        """Not in int8."""
        # On AMD's processors, torch's own product in float32 takes twice as long as oneDNN's.
        large = prepared.is_cpu and prepared.numel() * self._weight.shape[0] >= _ONEDNN_PRODUCTS
        if self._packed or (large and self._dtype == torch.float32 and _HAS_ONEDNN):
            activation, variant = ("gelu", "tanh") if gelu else ("none", "")
            y: Tensor = torch.ops.mkldnn._linear_pointwise(prepared, self._weight, self._bias, activation, [], variant)
            return y
        y = F.linear(prepared, self._weight, self._bias)
        return F.gelu(y, approximate="tanh") if gelu else y

    def prepared(self, x: Tensor) -> Tensor:
        """What the weights are multiplied by. Not in int8."""
        if self.norm:
            x = self.norm(x)
        if self._gated:
            gate, up = x.chunk(2, dim=-1)
            x = F.silu(gate).mul_(up)
        return x


def feed_forward(up: Linear, down: Linear, x: Tensor, activation: int8.Activation = "gelu") -> Tensor:
    """x += down(activation(up(x))), in place."""
    if up.int8 and down.int8:
        return up.int8.feed(down.int8, x, activation, x)
    return down(up(x, gelu=activation == "gelu", silu=activation == "silu"), add_to=x)


def add_attention(qkv: Linear, out: Linear, x: Tensor, heads: int) -> None:
    """x += out(full_attention(qkv(x))), in place."""
    if qkv.int8 and out.int8 and int8.fits_add_attention(qkv.int8, out.int8, x, heads):
        int8.add_attention(qkv.int8, out.int8, x, heads)
    else:
        out(full_attention(qkv(x), heads, in_int8=bool(qkv.int8)), add_to=x)


def full_attention(qkv: Tensor, heads: int, *, in_int8: bool = False) -> Tensor:
    """Unmasked self-attention over one image, or within each window: [(windows,) tokens, 3·width] to [..., width]."""
    if in_int8 and int8.fits_full_attention(qkv, heads):
        return int8.full_attention(qkv, heads)
    windows = qkv.reshape(-1, qkv.shape[-2], 3, heads, qkv.shape[-1] // (3 * heads))
    q, k, v = windows.permute(2, 0, 3, 1, 4)  # each [windows, heads, tokens, head]
    if qkv.is_cpu and qkv.dtype == torch.bfloat16 and qkv.ndim == 2:
        # One head's scores fit the cache, and this takes half the time of torch's fused CPU kernel.
        q, k, v = q[0] * q.shape[-1] ** -0.5, k[0].contiguous(), v[0].contiguous()
        return torch.cat([(q[head] @ k[head].T).softmax(-1) @ v[head] for head in range(heads)], dim=1)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(*qkv.shape[:-1], -1)
