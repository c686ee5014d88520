"""From labelled photos to a head file: cache features, fit the head, calibrate."""

import dataclasses
import hashlib
import heapq
import math
import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch
from tqdm import tqdm

from vision_decode.datasets.photos import Photo
from vision_decode.device.precision import choose_placement
from vision_decode.errors import InvalidRequest
from vision_decode.evaluation.boxes import measure
from vision_decode.language.nouns import canonical_phrase
from vision_decode.models.dinov2 import Dinov2
from vision_decode.models.finders.owlvit.network import OwlVit
from vision_decode.models.finders.region_head.file import (
    PACKAGED,
    TrainedHead,
    check_companions,
    head_bytes,
    load_head,
    own_head,
)
from vision_decode.models.finders.region_head.format_3.fusion import FusedHead
from vision_decode.models.finders.region_head.network import RegionHead
from vision_decode.models.finders.region_head.pooling import FINER
from vision_decode.models.finders.region_head.tuned import TunedHead
from vision_decode.models.registry import look_up
from vision_decode.training.calibration import answers_of, calibrate, choose_threshold
from vision_decode.training.features import FeatureCache
from vision_decode.training.fitting import Schedule, extended_head, fit, migrated_head, new_head

_EPOCHS = 4
_MAX_EPOCHS = 30
_PHOTOS_SHOWN = 800  # a small folder gets more epochs


@dataclass(frozen=True)
class TrainingOptions:
    cache: Path
    model: str = "smolvlm-256m"
    dtype: str = "auto"
    head: Path | None = None  # to start from, in place of the model's own
    from_scratch: bool = False
    views: int = 3
    epochs: int | None = None
    limit: int | None = None  # of photos


def train(
    photos: Sequence[Photo], out: Path, settings: TrainingOptions, *, replace: bool = False
) -> dict[str, float | None]:
    """Returns the default threshold, and the figures on the held-out photos."""
    photos = [photo for photo in photos if photo.boxes or photo.absent]
    if settings.limit:
        photos = most_useful(photos, settings.limit)
    held_out = sum(photo.held_out for photo in photos)
    if not any(photo.boxes for photo in photos if not photo.held_out):
        raise InvalidRequest(
            f"there are no labelled boxes to train on, with {held_out} of {len(photos)} photos held out"
        )
    _make(out.parent)
    features, start = open_features(settings)
    run = (start and start.identity, settings.views, settings.epochs, [photo.content for photo in photos])
    output = HeadOutput(out, features.folder, repr(run), replace)
    output.check()
    print(f"Training on {len(photos) - held_out:,} photos, with {held_out:,} held out", file=sys.stderr)
    for photo in tqdm(photos, "features", unit="photo"):
        for view in range(1 if photo.held_out else settings.views):
            features.observed(photo, view)
    trained, figures = fit_and_calibrate(photos, features, start, settings)
    output.write(head_bytes(trained))
    return figures


def open_features(settings: TrainingOptions) -> tuple[FeatureCache, TrainedHead | None]:
    """Also the head to start from."""
    source, placement = look_up(settings.model).source, choose_placement(torch.device("cpu"), settings.dtype)
    owlvit = OwlVit(source, placement)
    dinov2 = Dinov2(source, grid := round(owlvit.look.grid * FINER), grid, placement)
    folder = _make(settings.cache / f"{owlvit.identity[-8:]}{dinov2.identity[-8:]}-{placement.name}")
    features = FeatureCache(folder, dinov2, owlvit)
    if settings.from_scratch:
        return features, None
    start = load_head(own_head(source, settings.head) or PACKAGED)
    check_companions(start, dinov2, owlvit)
    if isinstance(old := start.head, FusedHead):
        print("That head is of format 3, so only its names carry over. Give their photos again.", file=sys.stderr)
        usual = (load_head(file) for file in (own_head(source, None), PACKAGED) if file)
        check_companions(base := next(each for each in usual if isinstance(each.head, RegionHead)), dinov2, owlvit)
        head = TunedHead(general := cast(RegionHead, base.head), migrated_head(old, general, features))
        start = dataclasses.replace(base, head=head, identity=start.identity)
    return features, start


def fit_and_calibrate(
    photos: Sequence[Photo], features: FeatureCache, start: TrainedHead | None, settings: TrainingOptions
) -> tuple[TrainedHead, dict[str, float | None]]:
    training, held_out = ([photo for photo in photos if photo.held_out == held] for held in (False, True))
    tuned = _to_tune(cast(RegionHead | TunedHead, start.head), training, features) if start else None
    head = tuned.own if tuned else new_head(training, features)
    epochs = min(max(_EPOCHS, math.ceil(_PHOTOS_SHOWN / len(training))), _MAX_EPOCHS)
    fit(head, training, features, Schedule(settings.epochs or epochs, settings.views, tuning=bool(tuned)))
    calibrate(head, held_out, features, new_names=not tuned)
    answers = answers_of(head, held_out, features)
    threshold = choose_threshold(answers)
    trained = TrainedHead(tuned or head, threshold, features.dinov2.identity, features.owlvit.identity)
    return trained, {"photos": len(held_out), "threshold": threshold, **measure(answers, threshold)}


def _to_tune(start: RegionHead | TunedHead, photos: Sequence[Photo], features: FeatureCache) -> TunedHead:
    general, own = (start.general, start.own) if isinstance(start, TunedHead) else (start, start)
    labelled = {canonical_phrase(name) for photo in photos for name in photo.boxes}
    tuned = TunedHead(general, extended_head(own, labelled, features))
    tuned.taught |= torch.tensor([name in labelled for name in tuned.shape.names])
    if isinstance(start, TunedHead):
        tuned.taught[: len(start.taught)] |= start.taught
    return tuned


def _make(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidRequest(f"cannot make the folder {folder}: {error.strerror}") from None
    return folder


class HeadOutput:
    """The file that `train` writes. It replaces only what the same run wrote, unchanged since."""

    def __init__(self, file: Path, cache: Path, run: str, replace: bool) -> None:
        """`run` describes the training: its photos, labels, starting head and schedule."""
        self._file, self._cache, self._run, self._replace = file, cache, run, replace

    def check(self) -> None:
        if self._replace or not os.path.lexists(self._file):
            return
        if not (os.access(self._file, os.R_OK) and self._receipt(self._file.read_bytes()).exists()):
            raise InvalidRequest(
                f"{self._file} exists, and this training did not write it. Give another --out, or add --replace."
            )

    def write(self, head: bytes) -> None:
        self.check()  # another run may have finished first
        partial = self._file.with_name(f".{self._file.name}.{os.getpid()}.partial")
        try:
            self._receipt(head).touch()
            partial.write_bytes(head)
            partial.replace(self._file)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise InvalidRequest(f"cannot write {self._file}: {error.strerror}. The same command resumes.") from None

    def _receipt(self, head: bytes) -> Path:
        return self._cache / f"wrote-{hashlib.sha256(self._run.encode() + head).hexdigest()[:24]}"


def most_useful(photos: Sequence[Photo], count: int) -> list[Photo]:
    """Each next photo is the one whose classes the earlier ones show least."""
    shown: Counter[str] = Counter()

    def rank(index: int) -> tuple[float, int]:
        return -sum((shown[name] + 1) ** -0.75 for name in photos[index].boxes), index

    chosen: list[Photo] = []
    waiting = sorted(map(rank, range(len(photos))))
    while waiting and len(chosen) < count:
        stored = heapq.heappop(waiting)
        # A photo's worth only falls, so one whose stored rank still holds is the best.
        if (present := rank(stored[1])) == stored:
            chosen.append(photos[stored[1]])
            shown.update(chosen[-1].boxes.keys())
        else:
            heapq.heappush(waiting, present)
    return chosen
