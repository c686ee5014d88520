"""The kernels beside torch on small inputs, in case this processor or compiler makes them wrong."""

import ctypes
from collections.abc import Callable
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.kernels.build import NoKernels
from vision_decode.kernels.decoder import CompiledDecoder
from vision_decode.kernels.int8 import (
    GROUP,
    CompiledPagedAttention,
    Int8Matrix,
    add_attention,
    choose_greedily,
    full_attention,
    window_attention,
)

_ROWS = 11  # tiles of 6, 4 and 1; the products have one of 2
_TOLERANCE = 0.06  # of the result's length; rounding to 8 bits costs up to half of that
_Draw = Callable[..., Tensor]


def prove(library: ctypes.CDLL) -> None:
    if fault := _fault_of(library):
        raise NoKernels(f"its kernels must agree with torch, and {fault}")


@cache
def _fault_of(_library: ctypes.CDLL) -> str | None:
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    trials = {
        "products": _feed_forward,
        "image attention": _attention,
        "attention with its products": _added_attention,
        "attention in windows": _windows,
        "decoder": _decode,
        "choice of a token": _choose,
    }
    for name, trial in trials.items():
        found, expected = trial(draw)
        if not (error := float((found - expected).norm() / expected.norm())) <= _TOLERANCE:
            return f"on this machine their {name} came out {error:.0%} off"
    return None


def _feed_forward(draw: _Draw) -> tuple[Tensor, Tensor]:
    x, up, down, bias, (gain, shift) = draw(8, 100), draw(70, 100) / 10, draw(100, 70), draw(70), draw(2, 100)
    first, second = Int8Matrix(up, bias, (gain, shift, 1e-5), False, False, None), _matrix(down)
    hidden = F.gelu(F.linear(F.layer_norm(x, [100], gain, shift), up, bias), approximate="tanh")
    return first.feed(second, x, "gelu", torch.zeros_like(x)), hidden @ down.T


def _attention(draw: _Draw) -> tuple[Tensor, Tensor]:
    qkv = draw(70, 3, GROUP)
    return full_attention(qkv.flatten(1), 1), F.scaled_dot_product_attention(qkv[:, 0], qkv[:, 1], qkv[:, 2])


def _added_attention(draw: _Draw) -> tuple[Tensor, Tensor]:
    x, qkv, out = draw(70, 2 * GROUP), draw(6 * GROUP, 2 * GROUP) / 16, draw(2 * GROUP, 2 * GROUP)
    found, mixed = x.clone(), Int8Matrix(qkv, None, (torch.ones(2 * GROUP), None, 0.0), False, False, None, True)
    add_attention(mixed, _matrix(out), found, 2)
    heads = (F.rms_norm(x, [2 * GROUP]) @ qkv.T).view(-1, 3, 2, GROUP).permute(1, 2, 0, 3)
    return found - x, F.scaled_dot_product_attention(*heads).transpose(0, 1).flatten(1) @ out.T


def _windows(draw: _Draw) -> tuple[Tensor, Tensor]:
    qkv = draw(25, 3, GROUP)
    found = window_attention(qkv.view(5, 5, -1), qkv[0].flatten(), 1, 5, 1)
    return found.flatten(0, 1), F.scaled_dot_product_attention(qkv[:, 0], qkv[:, 1], qkv[:, 2])


def _decode(draw: _Draw) -> tuple[Tensor, Tensor]:
    """What one layer of one head adds to a prompt."""
    x, turns = draw(_ROWS, GROUP), torch.polar(torch.ones(_ROWS, GROUP // 2), draw(_ROWS, GROUP // 2))
    qkv, out, gate_up, down = (draw(times * GROUP, GROUP) / 8 for times in (3, 1, 2, 1))
    q, k, v = (x @ qkv.T).chunk(3, dim=1)
    q, k = ((part.view(torch.complex64) * turns).view(torch.float32) for part in (q, k))
    attended = F.scaled_dot_product_attention(q, k, v, is_causal=True) @ out.T
    gate, up = ((x + attended) @ gate_up.T).chunk(2, dim=1)
    cells, found = torch.arange(_ROWS), x.clone()
    cache = torch.zeros(1, 2, _ROWS, 1, GROUP, dtype=torch.bfloat16)
    attention = CompiledPagedAttention(cache, cells, torch.zeros_like(cells), cells, cells)
    decoder = CompiledDecoder([[_matrix(qkv), _matrix(out), _matrix(gate_up), _matrix(down, gated=True)]], 1)
    decoder(found, turns, attention, cells[:0], ctypes.c_long())
    return found - x, attended + (F.silu(gate) * up) @ down.T


def _choose(draw: _Draw) -> tuple[Tensor, Tensor]:
    logits, samples, beliefs = draw(4, 30), torch.zeros(4, 2, dtype=torch.int64), torch.zeros(4, 2)
    choose_greedily(logits, torch.full((4, 1), 0x55555555, dtype=torch.int32), samples, beliefs)  # the even tokens
    found = torch.stack([samples[:, 0] == 2 * logits[:, ::2].argmax(1), beliefs[:, 0]])
    return found, torch.stack([torch.ones(4), logits.softmax(1)[:, ::2].sum(1)])


def _matrix(weight: Tensor, gated: bool = False) -> Int8Matrix:
    return Int8Matrix(weight, None, None, gated, True, None)
