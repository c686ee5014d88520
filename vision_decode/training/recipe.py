"""From labelled folders to a head file: cache features, fit, calibrate."""

import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from vision_decode import images
from vision_decode.device.precision import choose_placement, fastest_float
from vision_decode.errors import InvalidRequest
from vision_decode.models.loading import locate_model
from vision_decode.models.smolvlm.backbone import Backbone
from vision_decode.models.smolvlm.head import RegionHead
from vision_decode.models.smolvlm.head_file import TrainedHead, save_head
from vision_decode.training.calibration import HeldOut, calibrate, choose_threshold, held_out_answers
from vision_decode.training.datasets import Photo, read_folders
from vision_decode.training.features import cache_view, view_file
from vision_decode.training.fitting import Weights, fit, new_head
from vision_decode.training.metrics import average_precision, measure

_EPOCHS_IN_A_MEAN = 4


def train(
    folders: Sequence[Path], out: Path, *, model: str, dtype: str, cache: Path, views: int, epochs: int
) -> dict[str, float | None]:
    """Returns the default threshold, and the figures on the held-out photos."""
    photos = [photo for photo in read_folders(folders) if photo.boxes or photo.absent]
    training = [photo for photo in photos if not photo.held_out]
    if not any(photo.boxes for photo in training):
        raise InvalidRequest(f"{', '.join(map(str, folders))}: there are no labelled boxes to train on")
    cpu = torch.device("cpu")
    backbone = Backbone(locate_model(model), choose_placement(cpu, dtype))
    identity = backbone.identity
    cache /= identity[-16:]
    for folder in (cache, out.parent):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidRequest(f"cannot make the folder {folder}: {error.strerror}") from None
    files = {
        photo.path: _cache_photo(backbone, photo, views, cache) for photo in tqdm(photos, "features", unit="photo")
    }
    del backbone

    held_out = [(photo, files[photo.path][0]) for photo in photos if photo.held_out]
    head = new_head(training, [files[photo.path][0] for photo in training])
    examples = [(photo, files[photo.path]) for photo in training]
    _load_best_mean(head, fit(head, examples, epochs=epochs, cache=cache, dtype=fastest_float(cpu)), held_out)
    calibrate(head, held_out)
    answers = held_out_answers(head, held_out)
    threshold = choose_threshold(answers)
    save_head(TrainedHead(head, identity, threshold), out)
    return {"threshold": threshold, **measure(answers, threshold)}


def _load_best_mean(head: RegionHead, history: list[Weights], held_out: HeldOut) -> None:
    """The mean of a few epochs' weights beats each of them, and late epochs may have learned the photos by heart."""

    def load(end: int) -> None:
        run = history[max(end - _EPOCHS_IN_A_MEAN, 0) : end]
        head.load_state_dict({name: torch.stack([weights[name] for weights in run]).mean(0) for name in run[0]})

    def merit(end: int) -> tuple[float, int]:
        load(end)
        ap50 = average_precision(held_out_answers(head, held_out), held_only=True)["ap50"] or 0.0
        print(f"up to epoch {end}: AP50 {ap50:.1f} on {len(held_out)} held-out photos", file=sys.stderr)
        return ap50, end

    load(max(range(1, len(history) + 1), key=merit))


def _cache_photo(backbone: Backbone, photo: Photo, views: int, cache: Path) -> list[Path]:
    files = [view_file(cache, photo, view) for view in range(1 if photo.held_out else views)]
    for view, file in enumerate(files):
        if not file.exists():
            cache_view(backbone, photo, images.decode(images.read_source(photo.path)).rgb, view, file)
    return files
