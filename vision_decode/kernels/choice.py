"""Greedy sampling as one compiled call. After a decode step has emptied the caches, torch's takes ten times as long."""

import ctypes

import torch
from torch import Tensor

from vision_decode.kernels.build import library
from vision_decode.kernels.threads import kernel_threads


class _Choice(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("logits", "masks", "samples", "beliefs")),
        *((name, ctypes.c_long) for name in ("rows", "size", "mask_bytes")),
    )


def choose_greedily(logits: Tensor, masks: Tensor, samples: Tensor, beliefs: Tensor) -> None:
    """Writes the first rows of `samples` and `beliefs`, which are laid out as a `Slot`'s."""
    (rows, size), words = logits.shape, masks.shape[1]
    tensors = logits, masks, samples, beliefs
    assert [each.dtype for each in tensors] == [torch.float32, torch.int32, torch.int64, torch.float32]
    assert all(each.is_contiguous() and each.shape[0] >= rows for each in tensors)
    assert size <= 32 * words
    assert samples.shape[1] == beliefs.shape[1] == 2
    work = _Choice(*(each.data_ptr() for each in tensors), rows, size, 4 * words)
    library().choose(ctypes.addressof(work), kernel_threads())
