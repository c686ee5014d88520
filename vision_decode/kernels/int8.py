"""The compiled kernels, on tensors. C checks nothing, so every shape is checked here. Calls release the GIL."""

import ctypes
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.kernels.build import library
from vision_decode.kernels.threads import kernel_threads

GROUP = 64
GROUP_BYTES = GROUP + 8
PAGED_HEAD_SIZES = range(32, 257, 2)
Activation = Literal["gelu", "silu"] | None

_ACTIVATIONS = {None: 0, "gelu": 1, "silu": 2}
_HEAD_SIZES = range(16, 2 * GROUP + 1, 16)
_LEAST_SPREAD = 0.1  # of the median: an input that is quiet in a sample may not be so elsewhere
_MIXED_WIDTH = 128  # a multiple of it has eight parts to mix, and fewer would leave outliers
_MOST_TOKENS = 8192  # their weights lie on a thread's stack


def structure(pointers: str, numbers: str, *rest: tuple[str, type]) -> type[ctypes.Structure]:
    """A C structure of named pointers, and then of longs."""
    fields = [(name, ctypes.c_void_p) for name in pointers.split()], [(name, ctypes.c_long) for name in numbers.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": [*fields[0], *fields[1], *rest]})


_Matrix = structure(
    "panels scales bias gain group_scales balance", "inputs outputs gated centred mixed", ("eps", ctypes.c_double)
)
_Attention = structure("qkv y groups notes", "windows tokens heads size", ("rounded", ctypes.c_void_p))
_Windows = structure("qkv padding y", "rows columns side stride heads size")
_Paging = structure("cache table firsts positions new_cells", "cells stride tokens kv_heads head_size")
_Choice = structure("logits masks samples beliefs", "rows size mask_bytes")


class Int8Matrix:
    """`norm` is (gain, shift or None for RMS, eps). With `gated` the input is [gate, up], taken as silu(gate)·up."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        norm: tuple[Tensor, Tensor | None, float] | None,
        gated: bool,
        fine: bool,
        sample: Tensor | None,
        mixed: bool = False,
    ) -> None:
        self.outputs, inputs = weight.shape
        self.inputs, self._groups = inputs * (1 + gated), -(-inputs // GROUP)
        self.prepares_input = gated or norm is not None or sample is not None
        padding = -self.outputs % GROUP
        gain, shift, eps = norm or (None, None, 0.0)
        weight, bias = weight.float(), torch.zeros(self.outputs) if bias is None else bias.float()
        balance, mixed = None, mixed and norm is not None and not fine and inputs % _MIXED_WIDTH == 0
        if sample is not None:
            # The mean input goes into the bias, and each input trades size with its weights until the two are alike.
            mean, spread = sample.mean(0), sample.std(0)
            spread += _LEAST_SPREAD * spread.median() + 1e-6
            moved = (spread / weight.square().mean(0).sqrt().clamp(min=1e-6)).sqrt()
            offset = mean if shift is None else mean - shift
            bias, weight = bias + weight @ mean, weight * moved
            balance = F.pad(torch.stack([1 / moved, offset / moved]), (0, -inputs % GROUP))
        elif gain is not None:
            # A norm's gain is where most outliers come from. Half of it moves into the weights, which have room.
            moved = gain.abs().clamp(min=1e-3).sqrt()
            bias = bias if shift is None else bias + weight @ shift
            weight, gain = weight * moved, gain / moved
        self._tensors = (
            torch.zeros((self.outputs + padding) * self._groups * GROUP, dtype=torch.uint8),
            torch.zeros(self.outputs + padding),
            F.pad(bias, (0, padding)),
            None if gain is None else F.pad(gain, (0, -inputs % GROUP)),
            torch.zeros((self.outputs + padding) * self._groups) if fine else None,
            balance,
        )
        self._numbers = inputs, self.outputs, gated, shift is not None, mixed, eps
        self._bind()
        weight = weight.contiguous()
        self._library.pack(self.address, weight.data_ptr(), kernel_threads())

    def _bind(self) -> None:
        pointers = (None if tensor is None else tensor.data_ptr() for tensor in self._tensors)
        self._library, self._matrix = library(), _Matrix(*pointers, *self._numbers)
        self.address = ctypes.addressof(self._matrix)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_library", "_matrix", "address")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._bind()

    def __call__(self, x: Tensor, activation: Activation, add_to: Tensor | None) -> Tensor:
        x = x.float().contiguous()
        y = torch.empty(*x.shape[:-1], self.outputs) if add_to is None else add_to
        rows = _rows(x, self.inputs, y, self.outputs)
        scratch = _groups(rows * self._groups)
        pointers = x.data_ptr(), y.data_ptr(), scratch.data_ptr()
        options = _ACTIVATIONS[activation], add_to is not None
        self._library.linear(self.address, *pointers, rows, *options, kernel_threads())
        return y

    def feed(self, down: "Int8Matrix", x: Tensor, activation: Activation, add_to: Tensor) -> Tensor:
        """As `down(self(x, activation, None), None, add_to)`, with no floats stored between the two."""
        if down.inputs != self.outputs or down.prepares_input:
            return down(self(x, activation, None), None, add_to)
        x = x.float().contiguous()
        rows = _rows(x, self.inputs, add_to, down.outputs)
        scratch = _groups(rows * (self._groups + down._groups))
        pointers = self.address, down.address, x.data_ptr(), add_to.data_ptr(), scratch.data_ptr()
        self._library.feed_forward(*pointers, rows, _ACTIVATIONS[activation], kernel_threads())
        return add_to


def _groups(count: int) -> Tensor:
    return torch.empty(count * GROUP_BYTES, dtype=torch.uint8)


def _rows(x: Tensor, inputs: int, y: Tensor, outputs: int) -> int:
    if (
        x.shape[-1] != inputs
        or y.shape != (*x.shape[:-1], outputs)
        or y.dtype != torch.float32
        or not y.is_contiguous()
    ):
        raise ValueError(f"a matrix of {inputs} to {outputs} cannot take {x.shape} to {y.shape}")
    return x.numel() // inputs


def fits_full_attention(qkv: Tensor, heads: int) -> bool:
    size, spare = divmod(qkv.shape[-1], 3 * heads)
    return not spare and size in _HEAD_SIZES and 0 < qkv.shape[-2] <= _MOST_TOKENS


def full_attention(qkv: Tensor, heads: int) -> Tensor:
    assert fits_full_attention(qkv, heads)
    qkv, y = qkv.float().contiguous(), torch.empty(*qkv.shape[:-1], qkv.shape[-1] // 3)
    work, _kept = _attention(qkv, heads)
    work.y = y.data_ptr()
    library().full_attention(ctypes.addressof(work), kernel_threads())
    return y


def fits_add_attention(qkv: Int8Matrix, out: Int8Matrix, x: Tensor, heads: int) -> bool:
    alike = 3 * qkv.inputs == qkv.outputs == 3 * out.inputs == 3 * heads * GROUP
    return alike and not out.prepares_input and 0 < x.shape[-2] <= _MOST_TOKENS


def add_attention(qkv: Int8Matrix, out: Int8Matrix, x: Tensor, heads: int) -> None:
    """The same bits as `out(full_attention(qkv(x)), add_to=x)`, in one call."""
    assert fits_add_attention(qkv, out, x, heads)
    rounded = _groups(_rows(x, qkv.inputs, x, out.outputs) * heads)
    work, _kept = _attention(torch.empty(*x.shape[:-1], qkv.outputs), heads)
    work.rounded = rounded.data_ptr()
    library().add_attention(qkv.address, out.address, x.data_ptr(), ctypes.addressof(work), kernel_threads())


def _attention(qkv: Tensor, heads: int) -> tuple[ctypes.Structure, tuple[Tensor, ...]]:
    """With no place for the result yet, and the tensors that it points to."""
    tokens, size, windows = qkv.shape[-2], qkv.shape[-1] // (3 * heads), qkv.shape[:-2].numel()
    groups = _groups(windows * heads * (tokens * -(-size // GROUP) + size * -(-tokens // GROUP)))
    notes = torch.empty(windows * heads, 2, max(_HEAD_SIZES))
    work = _Attention(qkv.data_ptr(), None, groups.data_ptr(), notes.data_ptr(), windows, tokens, heads, size)
    return work, (qkv, groups, notes)


def window_attention(qkv: Tensor, padding: Tensor, heads: int, side: int, stride: int) -> Tensor:
    """Within squares of a grid [y, x, 3·width], filled up with `padding`. At a `stride` of 2 the queries are pooled."""
    qkv, (rows, columns, width) = qkv.float().contiguous(), qkv.shape
    assert fits_full_attention(qkv, heads)
    assert (padding.shape, padding.dtype, padding.stride()) == ((width,), torch.float32, (1,))
    assert stride in (1, 2)
    assert rows % stride == columns % stride == side % stride == 0
    y = torch.empty(rows // stride, columns // stride, width // 3)
    work = _Windows(
        qkv.data_ptr(), padding.data_ptr(), y.data_ptr(), rows, columns, side, stride, heads, width // 3 // heads
    )
    library().window_attention(ctypes.addressof(work), kernel_threads())
    return y


class CompiledPagedAttention:
    """As `kv.attention.PagedAttention`, for float32 queries on a bfloat16 cache, reading cells where they lie."""

    def __init__(self, cache: Tensor, table: Tensor, firsts: Tensor, positions: Tensor, cells: Tensor) -> None:
        """The last three are columns of one tensor, or are all contiguous."""
        self._library, self._tensors = library(), (cache, table, firsts, positions, cells)
        self.layers, _, cell_count, self.kv_heads, head_size = cache.shape
        assert (cache.dtype, table.stride()) == (torch.bfloat16, (1,))
        assert head_size in PAGED_HEAD_SIZES
        assert len({(each.shape, each.stride(), each.dtype) for each in (firsts, positions, cells)}) == 1
        pointers = (tensor.data_ptr() for tensor in self._tensors)
        self.paging = _Paging(*pointers, cell_count, cells.stride(0), len(cells), self.kv_heads, head_size)
        self.kv_shape = (len(cells), self.kv_heads, head_size)

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        tokens, heads, size = q.shape
        assert k.shape == v.shape == self.kv_shape == (tokens, self.kv_heads, size)
        assert layer < self.layers
        assert q.dtype == k.dtype == v.dtype == torch.float32
        if not (q.stride() == k.stride() == v.stride() and q.stride()[1:] == (size, 1)):
            q, k, v = torch.cat([q, k, v], dim=1).split([heads, self.kv_heads, self.kv_heads], dim=1)
        y = torch.empty(tokens, heads * size)
        pointers = q.data_ptr(), k.data_ptr(), v.data_ptr(), y.data_ptr()
        paging = ctypes.addressof(self.paging)
        self._library.paged_attention(paging, layer, *pointers, q.stride(0), heads, kernel_threads())
        return y


def choose_greedily(logits: Tensor, masks: Tensor, samples: Tensor, beliefs: Tensor) -> None:
    """After a decode step has emptied the caches, torch takes ten times as long.

    Writes the first rows of `samples` and `beliefs`, which are laid out as a `Slot`'s.
    """
    (rows, size), words = logits.shape, masks.shape[1]
    tensors = logits, masks, samples, beliefs
    assert [each.dtype for each in tensors] == [torch.float32, torch.int32, torch.int64, torch.float32]
    assert all(each.is_contiguous() and each.shape[0] >= rows for each in tensors)
    assert size <= 32 * words
    assert samples.shape[1] == beliefs.shape[1] == 2
    work = _Choice(*(each.data_ptr() for each in tensors), rows, size, 4 * words)
    library().choose(ctypes.addressof(work), kernel_threads())
