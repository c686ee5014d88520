"""Lessons: how well they find and how long they take, and the file of ordinary boxes that they are measured against.

objects DATASET...   AP50 by name, and by lessons from one photo and from three, on other photos than the examples
train DATASET        the commands `learn` and `train`, on the same 3, 10 and 50 photos
fields DATA          accuracy before and after a lesson from 20 photos. DATA holds coco, fields and workers
speed DATASET        `learn` beside three detections, and ten lessons beside ten names
background DATASET   writes the packaged file, from everyday photos: 80 of coco/train, on which no figure is reported
"""

import contextlib
import functools
import hashlib
import json
import pickle
import random
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from harness import flags_of, print_times
from PIL import Image
from records import BOOLEAN, BOX, CORNERS, MATERIALS, record
from safetensors.torch import load_file, save_file
from torch.nn.utils.rnn import pad_sequence

from vision_decode import Engine, Example, InvalidRequest, Lesson, images
from vision_decode.cli import options
from vision_decode.cli.main import main
from vision_decode.datasets.folders import read_folders
from vision_decode.device.passes import Pass
from vision_decode.device.precision import choose_placement
from vision_decode.evaluation.boxes import Answers, average_precision, matches
from vision_decode.geometry.boxes import areas
from vision_decode.models.finders import lesson as lessons
from vision_decode.models.finders.owlvit.model import Sight
from vision_decode.models.finders.owlvit.network import Sighting
from vision_decode.models.registry import ModelOptions, load_roles
from vision_decode.models.roles import Roles
from vision_decode.tasks.extract import teaching

_DIRECTIONS, _SHRINKAGE, _ORDINARY = 48, 3, 256
_MEANINGLESS = "item 1"
_ACTIONS = {"surf": "is_surfing", "ride": "is_riding", "skateboard": "is_skateboarding", "carry": "carries_something"}
_ACTIONS |= {"work_on_computer": "works_on_computer", "talk_on_phone": "talks_on_phone"}


def shuffled(folder, seed=0):
    photos = sorted(read_folders([folder], "train"), key=lambda photo: photo.path.name)
    return random.Random(seed).sample(photos, len(photos))


def taught(vlm, name, photos, shown=None):
    return vlm.learn(shown or name, [Example(photo.path, photo.boxes[name]) for photo in photos])


class Remembered(Roles):
    """A model that looks at each photo once, and keeps on disk what it saw and what each of `names` found.

    The code that learns and finds is the engine's own. Any other name gets the boxes of one that means nothing.
    """

    def __init__(self, model, names, cache):
        super().__init__(model, finder=self)
        self._names, self._cache = [*names, _MEANINGLESS], cache / model
        self._cache.mkdir(parents=True, exist_ok=True)
        self._vlm, real, info = _opened(model)
        self._look, self.info = real._look, replace(info, image_side=real.side, spells=False, closer=None)
        finder = lessons.LessonFinder(self.look, real._cells, real._query, real.networks, torch.device("cpu"))
        (loaded := Future()).set_result(finder)
        self.lesson_finder = lambda: loaded

    def seen(self, picture):
        file = self._cache / hashlib.sha256(picture.tobytes() + repr(self._names).encode()).hexdigest()
        if not file.exists():
            found = self._vlm.detect(picture, self._names, 100, 0.01, tiles=1).objects
            with torch.inference_mode():
                sight = [stage() for stage in self._look(picture)][-1]
                sighting, cells = sight.sighting, sight.cells
            named = [(self._names.index(box.label), box.score, *box.corners) for box in found]
            seen = {**vars(sighting), "cells": cells.half(), "named": torch.tensor(named).view(-1, 6)}
            save_file({name: value.contiguous() for name, value in seen.items()}, file)
        return load_file(file)

    def look(self, picture):
        seen = self.seen(picture)
        return [lambda: Sight(Sighting(seen["boxes"], seen["keys"], seen["offsets"], torch.zeros(0)), seen["cells"])]

    def find(self, picture, phrases):
        named = self.seen(picture)["named"]
        indices = [self._names.index(phrase if phrase in self._names else _MEANINGLESS) for phrase in phrases]
        rows = pad_sequence([named[named[:, 0] == index] for index in indices], batch_first=True, padding_value=-1)
        return Pass(lambda: (rows[..., 2:], rows[..., 1]))


@functools.cache
def _opened(model):
    roles = load_roles(model, choose_placement(torch.device("cpu"), "auto"), ModelOptions())
    return Engine(roles), roles.lesson_finder().result(), roles.finder.info


def split(folder, count):
    """The photos to test on, at most half; 50 others to draw examples from; and the classes that both show enough."""
    photos = shuffled(folder)
    count = min(count, len(photos) // 2)
    tested, pool = photos[:count], photos[count : count + 50]
    names = sorted({name for photo in tested for name in photo.boxes if sum(name in p.boxes for p in pool) >= 3})
    return [replace(p, boxes={n: b for n, b in p.boxes.items() if n in names}) for p in tested], pool, names


def answers_of(vlm, photo, names, asked):
    found = vlm.detect(photo.path, asked, 100, 0.01, tiles=1).objects
    labels = (getattr(each, "name", each) for each in asked)
    return Answers(photo, {n: [b for b in found if b.label == own] for n, own in zip(names, labels, strict=True)})


def print_accuracy(title, draws, threshold):
    ap50 = [average_precision(answers, held_only=False)["ap50"] for answers in draws]
    f1 = statistics.fmean(_f1(answers, threshold) for answers in draws)
    print(f"{title}: AP50 {statistics.fmean(ap50):.1f} ({min(ap50):.1f} to {max(ap50):.1f}), F1 {f1:.1f}", flush=True)


def objects(arguments):
    """Each photo is asked for every class. The examples come from other photos, anew in each draw."""
    for folder in arguments.paths:
        tested, pool, names = split(folder, arguments.photos)
        with Engine(Remembered(arguments.model, names, arguments.cache)) as vlm:

            def drawn(way, draw, vlm=vlm, pool=pool, names=names):
                chance = random.Random(draw)
                for index, name in enumerate(names):
                    holders = [photo for photo in pool if name in photo.boxes]
                    chosen = chance.sample(holders, min(int(way.rstrip("x")), len(holders)))
                    yield taught(vlm, name, chosen, f"item {index + 1}" if way.endswith("x") else name)

            for way in arguments.ways:
                asked = [names] if way == "name" else [[*drawn(way, draw)] for draw in range(arguments.draws)]
                draws = [[answers_of(vlm, photo, names, each) for photo in tested] for each in asked]
                print_accuracy(f"{folder.name}, {len(names)} classes, {way}", draws, vlm.info()["default_threshold"])


def train(arguments):
    tested, pool, names = split(arguments.paths[0], arguments.photos)
    firsts = [next(photo for photo in pool if name in photo.boxes) for name in names]
    pool.sort(key=lambda photo: photo not in firsts)  # so that few photos show every class
    remembered = Remembered(arguments.model, names, arguments.cache)
    for count in (3, 10, 50):
        with tempfile.TemporaryDirectory() as name:
            folder, head = _as_yolo(pool[:count], names, Path(name)), f"{name}/head.safetensors"
            with mock.patch.object(options, "open_calls", return_value=Engine(remembered)):
                main(["learn", folder, "--out", name])
            started = time.process_time()
            main(["train", folder, "--out", head, "--cache", str(arguments.cache / "train")])
            print(f"train took {time.process_time() - started:.0f} core-seconds, with earlier photos' features kept")
            made = {lesson.name: lesson for lesson in map(Lesson.load, Path(name).glob("*.lesson"))}
            ways = {"learn": (Engine(remembered), [made[n] for n in names]), "train": (Engine(head=head), names)}
        for way, (vlm, asked) in ways.items():
            with vlm:
                answers = [answers_of(vlm, photo, names, asked) for photo in tested]
                print_accuracy(f"{count} photos, {way}", [answers], vlm.info()["default_threshold"])


def _as_yolo(photos, names, folder):
    (folder := folder / "photos").mkdir()
    (folder / "classes.txt").write_text("\n".join(names))
    for photo in photos:
        boxes = [(index, *box) for index, name in enumerate(names) for box in photo.boxes.get(name, [])]
        lines = (f"{n} {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}\n" for n, x0, y0, x1, y1 in boxes)
        Path(shutil.copy(photo.path, folder)).with_suffix(".txt").write_text("".join(lines))
    return str(folder)


def _f1(answers, threshold):
    kept = [
        ([b for b in boxes if b.score >= threshold], a.photo.boxes.get(n, []))
        for a in answers
        for n, boxes in a.boxes.items()
    ]
    right = sum(claim >= 0 for boxes, true in kept for claim in matches(boxes, true))
    return 200 * right / sum(len(boxes) + len(true) for boxes, true in kept)


def workers(data):
    labels = json.loads((data / "workers/annotations.json").read_bytes())
    schema = record(workers={"type": "array", "items": record(where=BOX, wears_hard_hat=BOOLEAN, wears_vest=BOOLEAN)})
    for image in labels["images"]:
        truth = []
        for label in (label for label in labels["annotations"] if label["image_id"] == image["id"]):
            x, y, width, height = np.divide(label["bbox"], [image["width"], image["height"]] * 2).tolist()
            worn = {f"wears_{name}": true for name, true in label["attributes"].items() if true is not None}
            truth.append({"where": dict(zip(CORNERS, (x, y, x + width, y + height), strict=True)), **worn})
        yield schema, Example(data / "workers/images" / image["file_name"], value={"workers": truth})


def crops(data, schema, truth_of):
    """One labelled thing from each of 60 photos, with a little of its surroundings."""
    paths = {int(path.stem): path for path in data.glob("coco/*/images/*.jpg")}
    rows = json.loads((data / "fields/attributes.json").read_bytes())
    rows = {row["image_id"]: row for row in rows if areas(np.array(row["box"])) > 0.02 and truth_of(row["attributes"])}
    for number in random.Random(0).sample(sorted(rows), min(60, len(rows))):
        photo, box = Image.open(paths[number]), np.reshape(rows[number]["box"], (2, 2))
        window = (box + 0.1 * (box - box[::-1])).clip(0, 1) * photo.size
        yield schema, Example(photo.crop(window.ravel().tolist()), value=truth_of(rows[number]["attributes"]))


def actions(data):
    def truth_of(known):
        truth = {name: known[f"action:{action}"] for action, name in _ACTIONS.items() if f"action:{action}" in known}
        return truth if any(truth.values()) else None

    return crops(data, record(**dict.fromkeys(_ACTIONS.values(), BOOLEAN)), truth_of)


def materials(data):
    def truth_of(known):
        true = [name for name in MATERIALS if known.get(f"material:{name}")]
        return {"material": true[0]} if len(true) == 1 else None

    return crops(data, record(material={"enum": MATERIALS}), truth_of)


def answered(schema, example, model, file):
    """What `learn` gathers from one example, which is also all that a lesson is given when it is used."""
    if not file.exists():
        with mock.patch.object(teaching, "field_lessons", return_value=()) as fit, contextlib.suppress(InvalidRequest):
            _opened(model)[0].learn(schema, [example])  # refused if none of its things is found
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps(fit.call_args[0][0] if fit.called else []))
    return pickle.loads(file.read_bytes())


def fields(arguments):
    """Of the things that were found. Each draw learns from 20 photos, and is scored on all the others."""
    for source in (workers, actions, materials):
        photos, scored = [], defaultdict(list)
        for index, each in enumerate(source(arguments.paths[0])):
            file = arguments.cache / arguments.model / f"{source.__name__}-{index}"
            photos.append([value._replace(photo=index) for value in answered(*each, arguments.model, file)])
        for draw in range(arguments.draws):
            order = random.Random(draw).sample(photos, len(photos))
            lesson = Lesson("", "", fields=teaching.field_lessons([value for each in order[:20] for value in each]))
            taught = {each.pointer: each for each in lesson.fields if each.options}
            for value in (value for each in order[20:] for value in each):
                before = after = np.argmax(value.weighed.beliefs) == value.truth, value.score
                if value.field in taught:
                    chances = teaching.chances_of(lesson, taught[value.field], value.weighed, value.looks)
                    after = np.argmax(chances) == value.truth, max(chances)
                scored[value.field].append([before[0], after[0], *((r - s) ** 2 for r, s in (before, after))])
        for field, rows in scored.items():
            print(f"{field}, {len(rows) // arguments.draws} values:", end=" ")
            print("{:.1%} right, then {:.1%}; Brier score {:.3f}, then {:.3f}".format(*np.mean(rows, 0)), flush=True)


def speed(arguments):
    """Each call has photos that the engine has not seen."""
    photos = shuffled(arguments.paths[0])
    names = sorted({name for photo in photos for name in photo.boxes})[:10]
    with Engine(arguments.model) as vlm:
        used = [next(photo for photo in photos if name in photo.boxes) for name in names]
        ten = [taught(vlm, name, [photo]) for name, photo in zip(names, used, strict=True)]
        unseen = (photo for photo in photos if photo not in used and photo.boxes)

        def three(call):
            call([(photo.path, next(iter(photo.boxes.values()))) for photo, _ in zip(unseen, range(3), strict=False)])

        calls = {
            "ten names": lambda: vlm.detect(next(unseen).path, names),
            "ten lessons": lambda: vlm.detect(next(unseen).path, ten),
            "three detections": lambda: three(lambda given: [vlm.detect(path, names[0]) for path, _ in given]),
            "learn": lambda: three(lambda given: vlm.learn(names[0], [Example(*each) for each in given])),
        }
        times = {name: [] for name in calls}
        for _ in range(5):
            for name, call in calls.items():
                started = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - started)
    for pair in (list(times)[:2], list(times)[2:]):
        print_times({name: times[name] for name in pair}, pair[0])


@torch.inference_mode()
def background(arguments):
    lessons.BACKGROUND.unlink(missing_ok=True)
    load = functools.partial(
        lessons.load, beside=arguments.model, placement=choose_placement(torch.device("cpu"), "auto")
    )
    own = load_roles(arguments.model, load.keywords["placement"], ModelOptions()).finder
    finder, seen, parts = load(own), [], []
    for photo in shuffled(arguments.paths[0])[: arguments.photos]:
        picture = images.decode(images.read_source(photo.path)).rgb
        sight = [stage() for stage in own.look(picture)][-1]
        seen.append((sight, [box for boxes in photo.boxes.values() for box in boxes[:2]], picture))
        parts.append([part[sight.sighting.offsets.topk(200).indices] for part in finder.parts_of(sight, [])[1]])
    stored = {finder.networks: torch.zeros(1)}
    for name, rows in zip(lessons.PARTS, map(torch.cat, zip(*parts, strict=True)), strict=True):
        variances, directions = torch.linalg.eigh(rows.T.cov())
        floor = _SHRINKAGE * variances.mean()
        kept = ((variances[:-_DIRECTIONS].mean() + floor) / (variances[-_DIRECTIONS:] + floor)).sqrt()
        stored[f"{name}.mean"] = rows.mean(0).half()
        stored[f"{name}.directions"] = (directions[:, -_DIRECTIONS:] * (1 - kept).sqrt()).half().contiguous()
    save_file(stored, lessons.BACKGROUND)
    finder = load(own)
    rows = torch.cat([finder.described(*each)[1][len(each[0][0].boxes) :] for each in seen])
    stored[finder.networks] = rows[torch.linspace(0, len(rows) - 1, _ORDINARY).long()].half()
    save_file(stored, lessons.BACKGROUND)


if __name__ == "__main__":
    flags = flags_of(__doc__, objects, train, fields, speed, background)
    flags.add_argument("paths", type=Path, nargs="+")
    flags.add_argument("--model", default="smolvlm-256m")
    flags.add_argument("--photos", type=int, default=40)
    flags.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "lessons"), help="3 MB a photo")
    flags.add_argument("--draws", type=int, default=3)
    ways = "name, or a number of examples; with x after it, the lessons have names that mean nothing"
    flags.add_argument("--ways", nargs="+", default=["name", "1", "3", "1x", "3x"], help=ways)
    given = flags.parse_args()
    given.part(given)
