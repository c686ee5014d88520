"""The Triton kernel behind `in_place`. Importing this needs Triton, which torch's CUDA builds for Linux bring."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 64  # positions a turn of the loop


def attend_in_place(q: Tensor, keys: Tensor, values: Tensor, table: Tensor, spans: Tensor) -> Tensor:
    q = q.contiguous()
    tokens, heads, head_size = q.shape
    out = torch.empty_like(q)
    sizes = (keys.shape[1], head_size, triton.next_power_of_2(head_size), _BLOCK)
    with torch.cuda.device_of(q):
        _attend[tokens, heads](q, keys, values, table, spans, out, heads, head_size**-0.5, *sizes)
    return out


# One binary whatever the number of query heads, so that the trial at load runs the one that serves.
@triton.jit(do_not_specialize=["heads"])  # type: ignore[untyped-decorator]
def _attend(
    q: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    table: tl.tensor,
    spans: tl.tensor,
    out: tl.tensor,
    heads: tl.int32,
    scale: tl.float32,
    KV_HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One head of one token. The softmax is summed block by block, rescaled whenever its peak rises."""
    token, head = tl.program_id(0), tl.program_id(1)
    first, length = tl.load(spans + 2 * token), tl.load(spans + 2 * token + 1)
    lanes = tl.arange(0, LANES)
    used = lanes < HEAD_SIZE
    own = (token * heads + head) * HEAD_SIZE + lanes
    query = tl.load(q + own, mask=used, other=0.0).to(tl.float32) * scale
    kv_head = head // (heads // KV_HEADS)

    peak = tl.full([], float("-inf"), tl.float32)
    total = tl.full([], 0.0, tl.float32)
    mixed = tl.zeros([LANES], tl.float32)
    done = tl.full([], 0, tl.int64)
    while done < length:
        positions = done + tl.arange(0, BLOCK)
        visible = positions < length
        cells = tl.load(table + first + positions, mask=visible, other=0)
        at = (cells[:, None] * KV_HEADS + kv_head) * HEAD_SIZE + lanes[None, :]
        wanted = visible[:, None] & used[None, :]
        key = tl.load(keys + at, mask=wanted, other=0.0).to(tl.float32)
        value = tl.load(values + at, mask=wanted, other=0.0).to(tl.float32)
        scores = tl.where(visible, tl.sum(key * query[None, :], 1), float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 0))
        weights, fade = tl.exp(scores - higher), tl.exp(peak - higher)
        mixed = mixed * fade + tl.sum(weights[:, None] * value, 0)
        total = total * fade + tl.sum(weights, 0)
        peak = higher
        done += BLOCK
    tl.store(out + own, (mixed / total).to(out.dtype.element_ty), mask=used)
