"""Classes that a head never trained on: how well it finds them.

Trains a head with every fifth COCO class left unlabelled, and scores it beside the packaged head on
those classes. Scores come from cached features, on the validation photos that hold a class left out.

    python benchmarks/left_out.py COCO_TRAIN [MORE_TRAINING…] --val COCO_VAL --cache DIR
"""

import dataclasses
import json
import statistics
from pathlib import Path

from harness import flags_of

from vision_decode.datasets.folders import read_folders
from vision_decode.evaluation.boxes import precision_curves
from vision_decode.language.nouns import trained_name
from vision_decode.models.finders.region_head.file import PACKAGED, load_head
from vision_decode.training.calibration import answers_of
from vision_decode.training.recipe import TrainingOptions, fit_and_calibrate, open_features


def labelled_only(photos, keep):
    """As if only the names that `keep` accepts had ever been labelled."""

    def relabelled(photo):
        boxes = {name: corners for name, corners in photo.boxes.items() if keep(name)}
        return dataclasses.replace(photo, boxes=boxes, absent=[name for name in photo.absent if keep(name)])

    return [photo for photo in map(relabelled, photos) if photo.boxes]


def ap50_by_class(trained, photos, features):
    curves = precision_curves(answers_of(trained.head, photos, features))
    return {name: 100 * curve.mean() for name, curve in curves.items()}


def mean(scores, names):
    return statistics.mean(scores[name] for name in names if name in scores)


def main():
    parser = flags_of(__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--val", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    classes = [c["name"] for c in json.loads((arguments.folders[0] / "annotations.json").read_bytes())["categories"]]
    left_out = classes[4::5]
    others = [name for name in classes if name not in left_out]
    val = [photo for photo in read_folders([arguments.val]) if photo.boxes.keys() & set(left_out)]
    settings = TrainingOptions(arguments.cache, from_scratch=True, views=2)
    features, _ = open_features(settings)
    kept = labelled_only(read_folders(arguments.folders, "train"), lambda name: not trained_name(name, left_out))
    heads = fit_and_calibrate(kept, features, None, settings)[0], load_head(PACKAGED)
    blind, full = (ap50_by_class(trained, val, features) for trained in heads)
    print(", ".join(f"{name} {blind[name]:.0f}/{full[name]:.0f}" for name in left_out))
    for title, names in (("the 16 left out", left_out), (f"the other classes of those {len(val)} photos", others)):
        without, packaged = mean(blind, names), mean(full, names)
        print(f"AP50 on {title}: {without:.1f}, against the packaged {packaged:.1f}: {without / packaged:.0%}")


if __name__ == "__main__":
    main()
