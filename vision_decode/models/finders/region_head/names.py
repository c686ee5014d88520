"""How a phrase stands to a head's trained names."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from vision_decode.device.transfer import to_device
from vision_decode.language.nouns import lineage
from vision_decode.models.finders.region_head.network import Phrases


def phrases_of(texts: Sequence[str], queries: Tensor, names: tuple[str, ...]) -> Phrases:
    """`texts` are as `as_asked` gives them."""
    indices = torch.tensor([names.index(text) if text in names else -1 for text in texts])
    rivals = torch.stack([_rivals(text, names) for text in texts])
    return Phrases(queries, to_device(indices, queries.device), to_device(rivals, queries.device))


@lru_cache(2048)
def _rivals(text: str, names: tuple[str, ...]) -> Tensor:
    """A `hacksaw` may be a `saw`, and a `poodle` a `dog`."""
    kinds = lineage(text)
    return torch.tensor([not (text.endswith(name) or name in kinds) for name in names], dtype=torch.bool)
