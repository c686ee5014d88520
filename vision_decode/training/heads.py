"""The head that training starts from, and the names that it knows."""

import dataclasses
import random
from collections import Counter
from collections.abc import Sequence

import torch
import torch.nn.functional as F

from vision_decode.models.smolvlm.head import HeadShape, RegionHead
from vision_decode.models.smolvlm.phrases import canonical_phrase, trained_name
from vision_decode.models.smolvlm.synonyms import SYNONYMS
from vision_decode.training.features import Views
from vision_decode.training.photos import Photo

_MIN_PHOTOS_OF_A_NAME = 4


def new_head(photos: Sequence[Photo], views: Views) -> RegionHead:
    """An untrained head, sized for the features and standardising them."""
    torch.manual_seed(0)
    counts = _photos_by_name(photos)
    names = tuple(sorted(name for name, count in counts.items() if count >= _MIN_PHOTOS_OF_A_NAME))
    sample = [views(photo, 0) for photo in random.Random(0).sample(list(photos), min(48, len(photos)))]
    patches, tokens, contours = (
        torch.cat(parts, dim=1) for parts in zip(*(vars(v.image).values() for v in sample), strict=True)
    )
    _, maps, token_cells = sample[0].phrases.attention.shape
    grid, token_grid = round(sample[0].image.patches.shape[1] ** 0.5), round(token_cells**0.5)
    head = RegionHead(
        HeadShape(names, patches.shape[2], tokens.shape[2], maps, grid, token_grid, contour_width=contours.shape[2])
    )
    for mean, scale, x in (
        (head.patch_mean, head.patch_scale, patches),
        (head.contour_mean, head.contour_scale, contours),
    ):
        mean.copy_(x.mean(1, keepdim=True))
        scale.copy_(1 / x.std(1, keepdim=True).clamp(min=1e-3))
    head.token_mean.copy_(tokens.mean(1, keepdim=True))
    head.name_photos.copy_(torch.tensor([counts[name] for name in names]))
    return head


def extended_head(start: RegionHead, photos: Sequence[Photo]) -> RegionHead:
    """A copy with a vector for each name that it lacked. Two classes never share one, even if they are synonyms."""
    counts = Counter(canonical_phrase(name) for photo in photos for name in photo.boxes)
    added = tuple(sorted(name for name in counts if name not in start.shape.names))
    head = RegionHead(dataclasses.replace(start.shape, names=start.shape.names + added))
    state, known = start.state_dict(), len(start.shape.names)
    sources = name_indices(start, added)  # a plural or a synonym starts from the name that it stood for
    for key in ("name_vectors.weight", "name_vectors.bias"):
        rows = torch.cat([state[key][:known], state[key].mean(0, keepdim=True)])
        state[key] = torch.cat([rows[:known], rows[sources]])
    state["name_photos"] = F.pad(state["name_photos"], (0, len(added))) + torch.tensor(
        [counts[name] for name in head.shape.names]
    )
    head.load_state_dict(state)
    return head


def _photos_by_name(photos: Sequence[Photo]) -> dict[str, int]:
    """A name that is a rare synonym of another is left out, so that it shares the other's vector."""
    counts = Counter(canonical_phrase(name) for photo in photos for name in photo.boxes)
    return {name: count for name, count in counts.items() if counts[SYNONYMS.get(name, "")] < 5 * count}


def name_indices(head: RegionHead, phrases: Sequence[str]) -> torch.Tensor:
    known = {name: index for index, name in enumerate(head.shape.names)}
    return torch.tensor([known.get(trained_name(phrase, known) or "", -1) for phrase in phrases], dtype=torch.long)
