"""Detection under default settings. Times are of the processor, so that they hold on a busy machine.

python benchmarks/detection.py photos COCO_FOLDER      five common names, one by one and as mosaics; AP50; counts
python benchmarks/detection.py absent COCO_FOLDER      calibration with every class asked
python benchmarks/detection.py enlarged COCO_FOLDER    the time of a large photo of one large object
python benchmarks/detection.py untrained IMAGENET      calibration of other names, with absent look-alikes
"""

import io
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch
from harness import flags_of, verdict
from PIL import Image
from tqdm import tqdm

from vision_decode import Engine
from vision_decode.datasets.folders import read_folders
from vision_decode.datasets.photos import Photo
from vision_decode.device.precision import choose_placement
from vision_decode.evaluation.boxes import Answers, matches, measure
from vision_decode.geometry.boxes import areas
from vision_decode.language.nouns import trained_name
from vision_decode.models.finders.owlvit.network import OwlVit

COMMON = ["person", "car", "dog", "chair", "cup"]
CELL, LARGE = (640, 480), (1920, 1440)
LOW_SCORE, MOST, ABSENT = 0.01, 100, 5


def timed(vlm, image, names, **options):
    start = time.process_time()
    found = vlm.detect(image, names, **options).objects
    return {name: [box for box in found if box.label == name] for name in names}, time.process_time() - start


def answered(vlm, photo, names):
    return Answers(photo, timed(vlm, photo.path, names, max_objects=MOST, threshold=LOW_SCORE)[0])


def tally(found, truth):
    """Right boxes, boxes and objects."""
    claims = [claim for name in COMMON for claim in matches(found[name], truth.get(name, []))]
    return np.array([sum(claim >= 0 for claim in claims), len(claims), sum(len(truth.get(n, [])) for n in COMMON)])


def f1(tallies):
    right, boxes, objects = np.sum(tallies, axis=0)
    return 200 * right / (boxes + objects)


def jpeg(picture):
    picture.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def mosaic_of(nine):
    picture, truth = Image.new("RGB", LARGE), {}
    for index, photo in enumerate(nine):
        y, x = divmod(index, 3)
        picture.paste(Image.open(photo.path).resize(CELL, Image.Resampling.LANCZOS), (x * CELL[0], y * CELL[1]))
        for name, boxes in photo.boxes.items():
            truth.setdefault(name, []).extend(((np.add(boxes, (x, y, x, y))) / 3).tolist())
    return jpeg(picture), truth


def counted(vlm, photo):
    """Whether `extract` counts rightly each class of which there are one to four."""
    few = {f"{name.replace(' ', '_')}_count": len(boxes) for name, boxes in photo.boxes.items() if len(boxes) <= 4}
    schema = {"type": "object", "properties": {key: {"type": "integer"} for key in few}, "required": list(few)}
    value = few and (vlm.extract(photo.path, schema).value or {})
    return [value.get(key) == count for key, count in few.items()]


def photos(vlm, labelled, threshold):
    single, single_times, tiled, tiled_times, answers, counts = [], [], [], [], [], []
    for index, photo in enumerate(tqdm(labelled, mininterval=60), 1):
        found, seconds = timed(vlm, photo.path, COMMON)
        single.append(tally(found, photo.boxes))
        single_times.append(seconds)
        if photo.boxes:
            answers.append(answered(vlm, photo, list(photo.boxes)))
        if "extract" in vlm.info()["tasks"] and (right := counted(vlm, photo)):
            counts.append(right)
        if index % 9 == 0:
            image, truth = mosaic_of(labelled[index - 9 : index])
            found, seconds = timed(vlm, image, COMMON, max_objects=300)
            tiled.append(tally(found, truth))
            tiled_times.append(seconds)
        if index % 90 == 0 or index == len(labelled):
            missed = report(single, single_times, tiled, tiled_times, answers, counts, threshold)
    return missed


def report(single, single_times, tiled, tiled_times, answers, counts, threshold):
    # Photos weigh alike, as when one class is drawn for each. A crowded one has more classes, and harder ones.
    figures, exact = measure(answers, threshold), 100 * np.mean([*map(np.mean, counts)] or 0)
    print(f"{100 * np.mean(np.concatenate(counts or [[0]])):.1f}% of all {sum(map(len, counts))} counts are exact")
    print({name: round(value, 3) for name, value in figures.items() if value})
    share, cost = 100 * f1(tiled) / f1(single[: 9 * len(tiled)]), np.mean(tiled_times) / np.mean(single_times)
    least = np.percentile(single_times, 20)
    print(f"A photo takes {np.mean(single_times):.2f} core-seconds on average, and the quickest fifth {least:.2f}")
    return verdict(
        (f"F1 {f1(single):.1f} on {len(single)} photos", "68", f1(single) >= 68),
        (f"F1 {f1(tiled):.1f} on {len(tiled)} mosaics, {share:.0f}% of that", "88%", share >= 88),
        (f"a mosaic takes {cost:.1f} times as long as a photo", "4", cost <= 4),
        (f"AP50 {figures['ap50']:.1f}", "65", figures["ap50"] >= 65),
        (f"{exact:.1f}% of a photo's counts are exact, on {len(counts)}", "75%", exact >= 75),
    )


def calibration(answers, threshold, target):
    figures = measure(answers, threshold)
    print({name: round(value, 3) for name, value in figures.items() if value})
    error = figures["calibration_error"]
    return verdict((f"calibration error {error:.3f} on {len(answers)} photos", str(target), error <= target))


def absent(vlm, labelled, threshold):
    answers = [answered(vlm, photo, [*photo.boxes, *photo.absent]) for photo in tqdm(labelled, mininterval=60)]
    return calibration(answers, threshold, 0.04)


def enlarged(vlm, labelled, _):
    times = []
    for photo in labelled:
        if names := [name for name, boxes in photo.boxes.items() if len(boxes) == 1 and areas(np.array(boxes)) > 0.25]:
            pictures = (Image.open(photo.path).convert("RGB").resize(size) for size in (CELL, LARGE))
            times.append([timed(vlm, jpeg(picture), names[:1])[1] for picture in pictures])
    small, large = np.mean(times, axis=0)
    return verdict((f"{large / small:.2f} times as long, on {len(times)} photos", "1.4", large / small <= 1.4))


@torch.no_grad()
def untrained(vlm, labelled, threshold):
    """Every other photo, as the rest chose a constant. Each is asked its class, a look-alike and five others."""
    trained = vlm._roles.finder.info.names
    names = sorted({name for photo in labelled for name in photo.boxes if not trained_name(name, trained)})
    owlvit = OwlVit(None, choose_placement(torch.device("cpu"), "auto"))
    queries = owlvit.queries([owlvit.tokens(name) for name in names])
    answers = []
    for photo in tqdm([each for each in labelled if set(each.boxes) <= set(names)][1::2], mininterval=60):
        draw, (own,) = random.Random(photo.path.name), photo.boxes
        alike = names[draw.choice((queries @ queries[names.index(own)]).topk(11).indices[1:].tolist())]
        answers.append(answered(vlm, photo, list({own, alike, *draw.sample(names, ABSENT)})))
    return calibration(answers, threshold, 0.06)


def main():
    flags = flags_of(__doc__, photos, absent, enlarged, untrained)
    flags.add_argument("folder", type=Path)
    flags.add_argument("--model", default="smolvlm-256m")
    flags.add_argument("--limit", type=int, help="only the first photos")
    given = flags.parse_args()
    labelled: list[Photo] = read_folders([given.folder])[: given.limit]
    with Engine(given.model) as vlm:
        vlm.detect(Image.new("RGB", CELL), COMMON)
        return given.part(vlm, labelled, vlm.info()["default_threshold"])


if __name__ == "__main__":
    sys.exit(main())
