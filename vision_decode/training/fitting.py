"""The training loop, on cached features."""

import hashlib
import random
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from vision_decode.models.smolvlm.head import HeadShape, RegionHead
from vision_decode.models.smolvlm.prompts import canonical_phrase
from vision_decode.training.datasets import Photo
from vision_decode.training.features import View, load_view
from vision_decode.training.losses import Example, losses

_BATCH = 6
_MIN_PHOTOS_OF_A_NAME = 4
_FEATURE_DROPOUT = 0.1
_LEARNING_RATE = 2e-3

Weights = dict[str, torch.Tensor]


def new_head(photos: Sequence[Photo], files: Sequence[Path]) -> RegionHead:
    """An untrained head, sized for the cached features and standardising them."""
    torch.manual_seed(0)
    counts = Counter(canonical_phrase(name) for photo in photos for name in photo.boxes)
    names = tuple(sorted(name for name, count in counts.items() if count >= _MIN_PHOTOS_OF_A_NAME))
    views = [load_view(file) for file in random.Random(0).sample(list(files), min(48, len(files)))]
    patches = torch.cat([view.image.patches for view in views], dim=1)
    tokens = torch.cat([view.image.tokens for view in views], dim=1)
    _, maps, token_cells = views[0].phrases.attention.shape
    grid = round(views[0].image.patches.shape[1] ** 0.5)
    head = RegionHead(HeadShape(names, patches.shape[2], tokens.shape[2], maps, grid, round(token_cells**0.5)))
    head.patch_mean.copy_(patches.mean(1, keepdim=True))
    head.patch_scale.copy_(1 / patches.std(1, keepdim=True).clamp(min=1e-3))
    head.token_mean.copy_(tokens.mean(1, keepdim=True))
    return head


def name_indices(head: RegionHead, phrases: Sequence[str]) -> torch.Tensor:
    known = {name: index for index, name in enumerate(head.shape.names)}
    return torch.tensor([known.get(canonical_phrase(phrase), -1) for phrase in phrases], dtype=torch.long)


def fit(
    head: RegionHead,
    photos: Sequence[tuple[Photo, list[Path]]],
    *,
    epochs: int,
    cache: Path,
    dtype: torch.dtype,
) -> list[Weights]:
    """The weights after each epoch. An epoch shows each photo once, in the next of its views.

    A stopped run goes on from its last epoch.
    """
    optimisers = _optimisers(head)
    settings = repr((head.shape, epochs, [[file.name for file in files] for _, files in photos]))
    checkpoint = cache / f"run-{hashlib.sha256(settings.encode()).hexdigest()[:16]}.pt"
    history: list[Weights] = []
    if checkpoint.exists():
        history, states = torch.load(checkpoint)
        head.load_state_dict(history[-1])
        for optimiser, state in zip(optimisers, states, strict=True):
            optimiser.load_state_dict(state)
    example_of = _examples(head, [photo for photo, _ in photos])
    steps = -(-len(photos) // _BATCH)
    for epoch in range(len(history), epochs):
        torch.manual_seed(epoch)
        order = random.Random(epoch).sample(range(len(photos)), len(photos))
        totals: Counter[str] = Counter()
        head.train()
        progress = tqdm(range(steps), f"epoch {epoch + 1}/{epochs}", unit="step", mininterval=2)
        for step in progress:
            share = (epoch * steps + step + 1) / (epochs * steps + 1)
            batch = [(index, *photos[index]) for index in order[step * _BATCH : (step + 1) * _BATCH]]
            examples = [example_of(photo, load_view(files[(i + epoch) % len(files)])) for i, photo, files in batch]
            totals.update(_step(head, examples, optimisers, min(share / 0.02, 1, (1 - share) / 0.7), dtype))
            progress.set_postfix({name: total / (step + 1) for name, total in totals.items()}, refresh=False)
        history.append({name: value.clone() for name, value in head.state_dict().items()})
        partial = checkpoint.with_suffix(".partial")
        torch.save((history, [optimiser.state_dict() for optimiser in optimisers]), partial)
        partial.replace(checkpoint)
    head.eval()
    return history


def _examples(head: RegionHead, photos: Sequence[Photo]) -> Callable[[Photo, View], Example]:
    counts = Counter(name for photo in photos for name, boxes in photo.boxes.items() for _ in boxes)
    typical = sum(counts.values()) / max(len(counts), 1)

    def example(photo: Photo, view: View) -> Example:
        weights = [min(2.0, 1.5 * (typical / max(counts[name], 1)) ** 0.25) for name in view.names]
        possible = name_indices(head, [*photo.boxes, *photo.absent])
        rivals = torch.zeros(head.name_vectors.out_features, dtype=torch.bool)
        rivals[possible[possible >= 0]] = True
        return Example(view, name_indices(head, view.names), torch.tensor(weights), rivals)

    return example


def _optimisers(head: RegionHead) -> list[torch.optim.Optimizer]:
    """Muon for the inner matrices: there is time for few epochs, and it needs few."""
    inner = {name for name, value in head.named_parameters() if value.ndim == 2 and min(value.shape) >= 16}
    inner.discard("name_vectors.weight")
    matrices = [value for name, value in head.named_parameters() if name in inner]
    others = [value for name, value in head.named_parameters() if name not in inner]
    return [
        torch.optim.Muon(matrices, weight_decay=0.1, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, weight_decay=0.01, betas=(0.9, 0.98)),
    ]


def _step(
    head: RegionHead, examples: list[Example], optimisers: list[torch.optim.Optimizer], rate: float, dtype: torch.dtype
) -> dict[str, float]:
    patches = torch.empty(len(examples), *examples[0].view.image.patches.shape, dtype=dtype)
    for target, example in zip(patches, examples, strict=True):
        scale = torch.nn.functional.dropout(head.patch_scale, _FEATURE_DROPOUT)
        target.copy_(torch.addcmul(-head.patch_mean * scale, example.view.image.patches, scale))
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        proposals = head.propose(patches)
        parts = [losses(head, *pair) for pair in zip(proposals, examples, strict=True)]
    means = {name: torch.stack([part[name] for part in parts]).mean() for name in parts[0]}
    torch.stack(list(means.values())).sum().backward()
    torch.nn.utils.clip_grad_norm_(head.parameters(), 5.0)
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = _LEARNING_RATE * rate
        optimiser.step()
    head.zero_grad()
    return {name: value.item() for name, value in means.items()}
