"""The buffers of one step. Two slots alternate, so the host fills one while the device reads the other."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from vision_decode.device.base import Device
from vision_decode.kv.pages import Places
from vision_decode.tokens import BINS

_KEPT_VIEWS = 512


class Mirror:
    """A device buffer and its twin on the host. The host touches only `array` and `flat`, which need no torch call."""

    def __init__(self, device: Device, shape: Sequence[int], dtype: torch.dtype) -> None:
        self.host = device.host_buffer(shape, dtype)
        self.array = self.host.numpy()
        self.flat: Any = self.array.reshape(-1).data  # far quicker than NumPy for a few values
        self.device = torch.zeros(*shape, dtype=dtype, device=device.torch_device)
        on_device, on_host = self.device, self.host  # with no `self`, so that no cycle keeps them
        # Slicing a tensor lets go of the GIL, and a busy thread may then keep it from the loop for 5 ms.
        self.up = lru_cache(_KEPT_VIEWS)(lambda count: (on_device[:count], on_host[:count]))

    def down(self, count: int) -> tuple[Tensor, Tensor]:
        on_device, on_host = self.up(count)
        return on_host, on_device


class Slot:
    def __init__(self, device: Device, *, rows: int, tokens: int, context: int, vocabulary: int) -> None:
        # Each input token: kind, a, b, its row in the previous step's samples or -1, position, KV cell,
        # and where its row begins in `table`.
        self.inputs = Mirror(device, (tokens, 7), torch.int64)
        self.table = Mirror(device, (rows * context,), torch.int64)  # each decoded row's cells, end to end
        # From here on text rows come first, then region rows.
        self.ends = Mirror(device, (rows,), torch.int64)
        self.text_masks = Mirror(device, (rows, -(-vocabulary // 32)), torch.int32)
        self.region_masks = Mirror(device, (rows, 2, BINS), torch.bool)
        self.draws = Mirror(device, (rows, 3), torch.float32)  # temperature, top_p, a uniform number
        self.samples = Mirror(device, (rows + 1, 2), torch.int64)  # a, b; the last row stays 0
        self.beliefs = Mirror(device, (rows, 2), torch.float32)  # mass (NaN if nothing was legal), belief
        self.text_rows, self.region_rows = list(self.text_masks.array), list(self.region_masks.array)

    def reset_sampling(self, text_rows: int, region_rows: int) -> None:
        """Everything is legal, and every choice greedy."""
        if text_rows:
            self.text_masks.array[:text_rows], self.draws.array[:text_rows] = -1, 0
        if region_rows:
            self.region_masks.array[:region_rows] = True


class Inputs:
    """Rows of `Slot.inputs` on the device. The tokens that the host left at 0 are filled in from the `earlier` slot."""

    def __init__(self, inputs: Mirror, count: int, earlier: Slot) -> None:
        rows, _ = inputs.up(count)
        _, _, _, source, self.positions, self._cells, self._firsts = rows.unbind(1)
        rows[:, 1:3].add_(earlier.samples.device[source])
        self.tokens = rows[:, :3]

    def places(self, table: Tensor, count: int) -> Places:
        """Of the first `count` tokens."""
        columns = self._firsts, self.positions, self._cells
        return Places(table, *(columns if count == len(self.positions) else (each[:count] for each in columns)))
