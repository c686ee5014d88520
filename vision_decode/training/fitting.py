"""The head that training starts from, and the loop that fits it on cached features."""

import dataclasses
import hashlib
import os
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from tqdm import tqdm

from vision_decode.datasets.photos import Photo
from vision_decode.language.nouns import SYNONYMS, as_asked, canonical_phrase
from vision_decode.models.finders.region_head.format_3.fusion import FusedHead
from vision_decode.models.finders.region_head.names import phrases_of
from vision_decode.models.finders.region_head.network import HeadShape, Phrases, RegionHead
from vision_decode.training.features import FeatureCache, TrainingView
from vision_decode.training.losses import TrainingExample, losses

_MIN_PHOTOS_OF_A_NAME = 4
_HALF_TRUSTED = 100  # photos. The vector of a name with fewer is mostly what it learned by heart
_BATCH = 8
_RATE = 1.5e-3
_WEIGHT_DECAY = 0.3
_TUNING_CORRECTIONS = 0.2  # of the rate. From nothing they stay at 0: a rare name would learn its photos by heart


def new_head(photos: Sequence[Photo], features: FeatureCache) -> RegionHead:
    """An untrained head, sized for the features and standardising them."""
    torch.manual_seed(0)
    names = sorted(name for name, count in _photos_by_name(photos).items() if count >= _MIN_PHOTOS_OF_A_NAME)
    sample = [features.view(photo, 0) for photo in random.Random(0).sample(list(photos), min(48, len(photos)))]
    states, pooled = torch.cat([view.sighting.states for view in sample]), torch.cat([view.pooled for view in sample])
    head = RegionHead(HeadShape(tuple(names), states.shape[1], features.owlvit.query_width, features.dinov2.width))
    head.read_states.standardise(states)
    head.read_cells.standardise(pooled)
    head.queries.copy_(features.queries(names))
    return head


def extended_head(start: RegionHead, added: Iterable[str], features: FeatureCache) -> RegionHead:
    """A copy that has these names too. Two classes never share a vector, even if they are synonyms.

    A plural or a synonym starts from the name that it stood for, and a new name from its query.
    """
    known = start.shape.names
    names = known + tuple(sorted(set(map(canonical_phrase, added)) - set(known)))
    texts = [as_asked(name, known) for name in names]
    state, sources = start.state_dict(), phrases_of(texts, queries := features.queries(texts), known).names
    state |= {key: F.pad(state[key], (0, 0, 0, 1))[sources] for key in ("name_vectors", "corrections")}
    head = RegionHead(dataclasses.replace(start.shape, names=names))
    head.load_state_dict(state | {"queries": queries})
    return head


@torch.no_grad()
def migrated_head(old: FusedHead, start: RegionHead, features: FeatureCache) -> RegionHead:
    """`start` with the names that only a head of format 3 has, and what OWL-ViT learned of those."""
    head = extended_head(start, old.shape.names, features)
    for row in range(len(start.shape.names), len(head.shape.names)):
        head.corrections[row] = old.corrections[old.shape.names.index(head.shape.names[row])]
    return head


def _photos_by_name(photos: Sequence[Photo]) -> dict[str, int]:
    """A name that is a much rarer synonym of another is left out, so that it shares the other's vector."""
    counts = Counter(canonical_phrase(name) for photo in photos for name in photo.boxes)
    return {name: count for name, count in counts.items() if counts[SYNONYMS.get(name, "")] < 2 * count}


def asking(head: RegionHead, features: FeatureCache) -> Callable[[TrainingView], Phrases]:
    """For the classes in sight, and then for the absent ones."""
    text_of = cache(lambda name: as_asked(name, head.shape.names))

    def phrases(view: TrainingView) -> Phrases:
        texts = [text_of(name) for name in (*view.boxes, *view.absent)]
        return phrases_of(texts, features.queries(texts), head.shape.names)

    return phrases


@dataclass(frozen=True)
class Schedule:
    epochs: int
    views: int
    tuning: bool


def fit(head: RegionHead, photos: Sequence[Photo], features: FeatureCache, schedule: Schedule) -> None:
    """An epoch shows each photo once, in the next of its views. A stopped run goes on from its last epoch."""
    shares = {"corrections": _TUNING_CORRECTIONS * schedule.tuning}
    groups = [{"params": value, "share": shares.get(name, 1.0)} for name, value in head.named_parameters()]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True)
    settings = hashlib.sha256(repr((head.shape, schedule, [photo.content for photo in photos])).encode())
    for value in head.state_dict().values():
        settings.update(value.numpy().tobytes())
    checkpoint, done = features.folder / f"run-{settings.hexdigest()[:16]}.pt", 0
    if checkpoint.exists():
        done, weights, state = torch.load(checkpoint)
        head.load_state_dict(weights)
        optimiser.load_state_dict(state)
    example_of, steps = _examples(head, photos, features), -(-len(photos) // _BATCH)
    for epoch in range(done, schedule.epochs):
        torch.manual_seed(epoch)
        order, totals = torch.randperm(len(photos)).tensor_split(steps), Counter[str]()
        head.train()
        progress = tqdm(order, f"epoch {epoch + 1}/{schedule.epochs}", unit="step", mininterval=2)
        for step, batch in enumerate(progress, 1):
            seen = [features.view(photos[index], (index + epoch) % schedule.views) for index in batch.tolist()]
            if examples := [example_of(view) for view in seen if view.boxes or view.absent]:
                gone = (epoch * steps + step) / (schedule.epochs * steps + 1)
                totals.update(_step(head, examples, optimiser, _RATE * min(gone / 0.03, 1, (1 - gone) / 0.7)))
            progress.set_postfix({name: total / step for name, total in totals.items()}, refresh=False)
        partial = checkpoint.with_suffix(f".{os.getpid()}.partial")
        torch.save((epoch + 1, head.state_dict(), optimiser.state_dict()), partial)
        partial.replace(checkpoint)
    head.eval()
    if not schedule.tuning:
        shown = torch.tensor(list(map(_photos_by_name(photos).get, head.shape.names)))
        head.name_vectors.data.mul_((shown / (shown + _HALF_TRUSTED))[:, None])


def _examples(
    head: RegionHead, photos: Sequence[Photo], features: FeatureCache
) -> Callable[[TrainingView], TrainingExample]:
    counts = Counter(name for photo in photos for name, boxes in photo.boxes.items() for _ in boxes)
    typical, phrases = counts.total() / max(len(counts), 1), asking(head, features)

    def example(view: TrainingView) -> TrainingExample:
        weights = [min(2.0, 1.5 * (typical / max(counts[name], 1)) ** 0.25) for name in (*view.boxes, *view.absent)]
        return TrainingExample(view, phrases(view), torch.tensor(weights))

    return example


def _step(
    head: RegionHead, examples: list[TrainingExample], optimiser: torch.optim.Optimizer, rate: float
) -> dict[str, float]:
    parts = losses(head, examples)
    torch.stack(list(parts.values())).sum().backward()
    torch.nn.utils.clip_grad_norm_(head.parameters(), 5.0)
    for group in optimiser.param_groups:
        group["lr"] = rate * group["share"]
    optimiser.step()
    optimiser.zero_grad()
    return {name: value.item() for name, value in parts.items()}
