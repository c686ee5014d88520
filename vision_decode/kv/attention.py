"""Attention over the paged cache. A model calls it once a layer and never sees a page."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.kv.pages import KVStore

# (layer, q [tokens, heads, head], k and v [tokens, kv heads, head]) to [tokens, heads·head]
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def prefix_attention(store: KVStore, cells: Tensor, *, causal: bool) -> Attend:
    """For an image prefix, which attends only to itself. Writes its keys and values to `cells`."""

    def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        _write(store, layer, cells.to(store.cells.device, non_blocking=True), k, v)
        q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)[0].transpose(0, 1).flatten(1)

    return attend


class PagedAttention:
    """Causal attention for one step.

    `spans` holds each row's (new tokens, total length), rows of one new token first. `table`
    [rows, longest] lists each row's cells, padded with one that is already written: a masked
    NaN would still poison the sum.
    """

    def __init__(
        self, store: KVStore, spans: Sequence[tuple[int, int]], table: Tensor, positions: Tensor, cells: Tensor
    ) -> None:
        self._store = store
        self._cells = cells
        self._groups: list[tuple[slice, Tensor, Tensor]] = []
        # Decode rows go together. Longer rows go together while their shapes agree.
        shapes = [(count, length if count > 1 else 0) for count, length in spans]
        row = token = 0
        while row < len(spans):
            end = next((index for index in range(row, len(spans)) if shapes[index] != shapes[row]), len(spans))
            count, longest = spans[row][0], max(length for _, length in spans[row:end])
            tokens = slice(token, token + count * (end - row))
            visible = torch.arange(longest, device=table.device) <= positions[tokens].view(-1, 1, count, 1)
            self._groups.append((tokens, table[row:end, :longest].flatten(), visible))
            row, token = end, tokens.stop

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        _write(self._store, layer, self._cells, k, v)
        outputs = []
        for tokens, cells, visible in self._groups:
            rows = len(visible)
            keys, values = (
                half.index_select(0, cells).unflatten(0, (rows, -1)).transpose(1, 2)
                for half in self._store.cells[layer]
            )
            queries = q[tokens].unflatten(0, (rows, -1)).transpose(1, 2)
            attended = F.scaled_dot_product_attention(queries, keys, values, visible, enable_gqa=True)
            outputs.append(attended.transpose(1, 2).flatten(0, 1).flatten(1))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def _write(store: KVStore, layer: int, cells: Tensor, k: Tensor, v: Tensor) -> None:
    store.cells[layer].index_copy_(1, cells, torch.stack([k, v]))
