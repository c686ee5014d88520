"""The compiled kernels, on tensors. C checks nothing, so every shape is checked here. Calls release the GIL."""

import ctypes
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.kernels.build import library

GROUP = 64  # also the only head size that the attention kernels take
GROUP_BYTES = GROUP + 8


class _Matrix(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("panels", "scales", "bias", "gain")),
        *((name, ctypes.c_long) for name in ("inputs", "outputs", "gated", "centred")),
        ("eps", ctypes.c_double),
    )


class _Paging(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("cache", "table", "rows", "positions", "new_cells")),
        *((name, ctypes.c_long) for name in ("cells", "longest", "tokens", "kv_heads")),
    )


class Int8Matrix:
    """`norm` is (gain, shift or None for RMS, eps). With `gated` the input is [gate, up], taken as silu(gate)·up."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, norm: tuple[Tensor, Tensor | None, float] | None, gated: bool
    ) -> None:
        self._library = library()
        self.outputs, inputs = weight.shape
        self.inputs, self._groups = inputs * (1 + gated), -(-inputs // GROUP)
        padding = -self.outputs % GROUP
        gain, shift, eps = norm or (None, None, 0.0)
        weight, bias = weight.float(), torch.zeros(self.outputs) if bias is None else bias.float()
        if shift is not None:
            bias = bias + weight @ shift
        if gain is not None:
            # A norm's gain is where most outliers come from. Half of it moves into the weights, which have room.
            moved = gain.abs().clamp(min=1e-3).sqrt()
            weight, gain = weight * moved, gain / moved
        self._tensors = (
            torch.zeros((self.outputs + padding) * self._groups * GROUP, dtype=torch.uint8),
            torch.zeros(self.outputs + padding),
            F.pad(bias, (0, padding)),
            gain,
        )
        pointers = (None if tensor is None else tensor.data_ptr() for tensor in self._tensors)
        self._matrix = _Matrix(*pointers, inputs, self.outputs, gated, shift is not None, eps)
        self.address = ctypes.addressof(self._matrix)
        weight = weight.contiguous()
        self._library.pack(self.address, weight.data_ptr(), torch.get_num_threads())

    def __call__(self, x: Tensor, gelu: bool, add_to: Tensor | None) -> Tensor:
        x = x.float().contiguous()
        shape = (*x.shape[:-1], self.outputs)
        y = torch.empty(shape) if add_to is None else add_to
        if x.shape[-1] != self.inputs or y.shape != shape or y.dtype != torch.float32 or not y.is_contiguous():
            raise ValueError(f"a matrix of {self.inputs} to {self.outputs} cannot take {x.shape} to {y.shape}")
        rows = x.numel() // self.inputs
        scratch = torch.empty(rows * self._groups * GROUP_BYTES, dtype=torch.uint8)
        pointers = x.data_ptr(), y.data_ptr(), scratch.data_ptr()
        self._library.linear(self.address, *pointers, rows, gelu, add_to is not None, torch.get_num_threads())
        return y


def fits_full_attention(qkv: Tensor, heads: int) -> bool:
    return qkv.shape[1:] == (3 * heads * GROUP,) and len(qkv) % GROUP == 0


def full_attention(qkv: Tensor, heads: int) -> Tensor:
    assert fits_full_attention(qkv, heads)
    qkv = qkv.float().contiguous()
    y = torch.empty(len(qkv), heads * GROUP)
    scratch = torch.empty(2 * y.numel(), dtype=torch.uint8)
    library().full_attention(qkv.data_ptr(), y.data_ptr(), scratch.data_ptr(), len(qkv), heads, torch.get_num_threads())
    return y


class CompiledPagedAttention:
    """As `kv.attention.PagedAttention`, for float32 queries on a bfloat16 cache, reading cells where they lie."""

    def __init__(self, cache: Tensor, counts: Sequence[int], table: Tensor, positions: Tensor, cells: Tensor) -> None:
        self._library = library()
        self.layers, _, cell_count, self.kv_heads, head_size = cache.shape
        assert (cache.dtype, head_size, len(counts), sum(counts)) == (torch.bfloat16, GROUP, len(table), len(cells))
        rows = torch.tensor([row for row, count in enumerate(counts) for _ in range(count)])
        self._tensors = (cache, table.contiguous(), rows, positions.contiguous(), cells.contiguous())
        pointers = (tensor.data_ptr() for tensor in self._tensors)
        self.paging = _Paging(*pointers, cell_count, table.shape[1], len(cells), self.kv_heads)
        self.kv_shape = (len(cells), self.kv_heads, GROUP)

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        tokens, heads, _ = q.shape
        assert k.shape == v.shape == self.kv_shape == (tokens, self.kv_heads, q.shape[2])
        assert layer < self.layers
        if not (q.stride() == k.stride() == v.stride() and q.stride()[1:] == (GROUP, 1)):
            q, k, v = torch.cat([q, k, v], dim=1).split([heads, self.kv_heads, self.kv_heads], dim=1)
        y = torch.empty(tokens, heads * GROUP)
        pointers = q.data_ptr(), k.data_ptr(), v.data_ptr(), y.data_ptr()
        paging = ctypes.addressof(self.paging)
        self._library.paged_attention(paging, layer, *pointers, q.stride(0), heads, torch.get_num_threads())
        return y
