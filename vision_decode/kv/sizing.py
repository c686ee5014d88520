"""How many pages the KV cache gets."""

import torch

from vision_decode.kv.pages import PAGE_SIZE, KVShape, pages_for

_CPU_BYTES = 768 * 2**20


def default_pages(shape: KVShape, context: int, max_rows: int, device: torch.device) -> int:
    """Room for at least two sequences of full length, and no more than a full batch of them could use."""
    sequence = pages_for(context) + 1
    return min(max(_CPU_BYTES // (shape.cell_bytes * PAGE_SIZE), 2 * sequence), max_rows * sequence)
