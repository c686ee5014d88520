"""How a phrase is put to OWL-ViT, and how it stands to a head's trained names."""

from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_decode.device.transfer import to_device
from vision_decode.language.nouns import lineage
from vision_decode.models.finders.owlvit.network import OwlVit
from vision_decode.models.finders.region_head.network import Phrases

# OWL-ViT knows a common name as a label, and a rare one better from captions.
WORDINGS = ("{}", "a {}", "a photo of a {}")


def worded_queries(owlvit: OwlVit, texts: Sequence[str], wordings: Sequence[str] = WORDINGS) -> Tensor:
    """[texts, query width]: the mean of each text's wordings, of unit length."""
    queries = owlvit.queries([owlvit.tokens(wording.format(text)) for text in texts for wording in wordings])
    return F.normalize(queries.unflatten(0, (len(texts), -1)).sum(1), dim=1)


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
