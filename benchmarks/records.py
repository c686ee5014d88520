"""Whether the records of `extract` are true, and what they cost.

python benchmarks/records.py workers WORKERS_FOLDER
python benchmarks/records.py objects COCO_FOLDER
python benchmarks/records.py receipts RECEIPTS_FOLDER
python benchmarks/records.py cost WORKERS_FOLDER
python benchmarks/records.py transformers RECEIPTS_FOLDER

With --keep FILE each photo's answers are stored, so that a run can be stopped and resumed.
"""

# ruff: noqa: B023  (each lambda is called within its own turn of the loop)
import argparse
import itertools
import json
import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, create_model
from tqdm import tqdm

from vision_decode import Box, Engine
from vision_decode.geometry.boxes import areas, pairwise_iou

Answer = dict[str, Any]
Keep = Callable[[str, Callable[[], Answer]], Answer]


class Worker(BaseModel):
    where: Box
    wears_hard_hat: bool
    wears_vest: bool


class Site(BaseModel):
    workers: list[Worker]


class Receipt(BaseModel):
    date: str
    total: float


def extracted(vlm: Engine, photo: Path, schema: Any) -> Answer:
    result = vlm.extract(photo, schema.model_json_schema() if isinstance(schema, type) else schema)
    return {"value": result.value, "scores": result.scores}


def labelled(folder: Path, count: int | None) -> Iterator[tuple[Path, list[dict[str, Any]], list[str]]]:
    """Each photo, its labels with their `name` and `corners`, and every name of the set."""
    data = json.loads((folder / "annotations.json").read_text())
    names = {category["id"]: category["name"] for category in data["categories"]}
    labels = defaultdict(list)
    for label in data["annotations"]:
        labels[label["image_id"]].append(label)
    images = random.Random(0).sample(data["images"], len(data["images"]))[:count]
    for image in tqdm(images, disable=None):
        for label in labels[image["id"]]:
            x, y, width, height = np.array(label["bbox"]) / ([image["width"], image["height"]] * 2)
            label |= {"name": names[label["category_id"]], "corners": (x, y, x + width, y + height)}
        yield folder / "images" / image["file_name"], labels[image["id"]], list(names.values())


def report(name: str, judged: Iterable[tuple[bool, float]]) -> None:
    """Each answer as whether it is right, and its score."""
    right, scores = map(np.array, zip(*judged, strict=True))
    line = f"{name}: {right.mean():.1%} of {len(right)}"
    if right.any() and not right.all():
        gaps = scores[right, None] - scores[~right]
        sure = right[np.argsort(-scores)[: len(right) * 3 // 4]].mean()
        line += f"; scores: AUC {(np.sign(gaps).mean() + 1) / 2:.2f}, {sure:.1%} right without the lowest quarter"
    print(line)


def workers(vlm: Engine, folder: Path, count: int | None, keep: Keep) -> None:
    records = people = matched = 0
    judged: dict[str, list[tuple[bool, bool, float]]] = defaultdict(list)
    for photo, labels, _ in labelled(folder, count):
        answer = keep(photo.name, lambda: extracted(vlm, photo, Site))
        found = answer["value"]["workers"]
        records, people = records + len(found), people + len(labels)
        boxes = np.array([Box(**worker["where"]).corners for worker in found]).reshape(-1, 4)
        overlaps = pairwise_iou(boxes, np.array([label["corners"] for label in labels]).reshape(-1, 4))
        for index, (worker, row) in enumerate(zip(found, overlaps, strict=True)):
            if row.max(initial=0) < 0.5:
                continue
            attributes, matched = labels[row.argmax()]["attributes"], matched + 1
            overlaps[:, row.argmax()] = 0
            for name, truth in attributes.items():
                if truth is not None:
                    field = f"wears_{name}"
                    judged[name].append((truth, worker[field] == truth, answer["scores"][f"/workers/{index}/{field}"]))
    print(f"{records} records for {people} people, {matched} matched: F1 {200 * matched / (records + people):.1f}")
    for name, rows in judged.items():
        sides = [[right for truth, right, _ in rows if truth == side] for side in (True, False)]
        print(f"{name}: balanced accuracy {np.mean([np.mean(side) for side in sides]):.1%}", end=" ")
        print(f"({sum(sides[0])} of {len(sides[0])} with, {sum(sides[1])} of {len(sides[1])} without)")
        report(name, (row[1:] for row in rows))


def objects(vlm: Engine, folder: Path, count: int | None, keep: Keep) -> None:
    """Each photo gets one schema about names drawn for it, from those that it holds and those that it lacks."""
    judged = defaultdict(list)
    for photo, labels, names in labelled(folder, count):
        draw, counts = random.Random(photo.name), Counter(label["name"] for label in labels)
        held, lacked = sorted(counts), [name for name in names if name not in counts]
        nullable = [*draw.sample(held, min(1, len(held))), draw.choice(lacked)]
        counted = draw.choice([name for name in held if counts[name] <= 4] or lacked)
        options = draw.sample(held, min(2, len(held)))
        options = sorted(options + draw.sample(lacked, 5 - len(options)))
        thing = {"type": "object", "properties": {"where": {"x-ground": "box"}}, "required": ["where"]}
        fields = {name.replace(" ", "_"): {"anyOf": [thing, {"type": "null"}]} for name in nullable}
        fields[tally := f"{counted.replace(' ', '_')}_count"] = {"type": "integer"}
        fields["visible"] = {"type": "array", "items": {"enum": options}}
        fields["people"] = {"type": "array", "items": thing}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        answer = keep(photo.name, lambda: extracted(vlm, photo, schema))

        small = {label["name"] for label in labels if areas(np.array(label["corners"])) < 0.01}

        def judge(measure: str, field: str, right: Callable[[Any], bool], about: list[str]) -> None:
            score = min(score for pointer, score in answer["scores"].items() if pointer.split("/")[1] == field)
            judged[measure].append((right(answer["value"][field]), score))
            if small.isdisjoint(about):
                judged[f"{measure}, with nothing under 1% of the photo"].append(judged[measure][-1])

        for name in nullable:
            for measure in (
                "a nullable record",
                f"a nullable record, its thing {'there' if counts[name] else 'absent'}",
            ):
                judge(measure, name.replace(" ", "_"), lambda value: (value is None) == (name not in counts), [name])
        judge("an exact count, up to four", tally, counts[counted].__eq__, [counted])
        judge(
            "a list of five options, exactly right",
            "visible",
            lambda value: set(value) == {*options} & {*held},
            options,
        )
        if "person" not in counts:
            judge("an empty list where there is nobody", "people", [].__eq__, [])
    for measure, rows in sorted(judged.items()):
        report(measure, rows)


def receipts_in(folder: Path, count: int | None) -> Iterator[tuple[Path, dict[str, str]]]:
    fields = json.loads((folder / "fields.json").read_text())
    return ((folder / "images" / name, fields[name]) for name in tqdm(list(fields)[:count], disable=None))


def is_right(field: str, answer: object, truth: str) -> bool:
    """A date counts if the answer holds it as printed, and a total if it is the answer's first figure."""
    if field == "date":
        return truth.lower() in str(answer).lower()
    said, printed = (re.search(r"\d+(\.\d+)?", str(text).replace(",", "")) for text in (answer, truth))
    return bool(said and printed and float(said[0]) == float(printed[0]))


def receipts(vlm: Engine, folder: Path, count: int | None, keep: Keep) -> None:
    judged = defaultdict(list)
    for photo, truth in receipts_in(folder, count):
        answer = keep(photo.name, lambda: extracted(vlm, photo, Receipt))
        for field in Receipt.model_fields:
            right = is_right(field, (answer["value"] or {}).get(field), truth[field])
            judged[field].append((right, answer["scores"].get(f"/{field}", 0.0)))
    for field, rows in judged.items():
        report(field, rows)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def transformers(vlm: Engine, folder: Path, count: int | None, keep: Keep) -> None:
    """The same weights with their own image splitting, asked one question a field."""
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor: Any = AutoProcessor.from_pretrained(str(vlm.info()["model"]))
    model: Any = AutoModelForImageTextToText.from_pretrained(str(vlm.info()["model"]), dtype="float32")

    def ask(photo: Path, field: str) -> str:
        content = [{"type": "image"}, {"type": "text", "text": f"What is the {field}?\nGive a very brief answer."}]
        text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = processor(text=text, images=[Image.open(photo).convert("RGB")], return_tensors="pt")
        output = model.generate(**inputs, do_sample=False, max_new_tokens=24)
        return str(processor.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))

    def both(photo: Path) -> Answer:
        theirs = timed(lambda: {field: ask(photo, field) for field in Receipt.model_fields})
        return {"transformers": theirs, "extract": timed(lambda: extracted(vlm, photo, Receipt)["value"] or {})}

    vlm.extract(Image.new("RGB", (64, 64)), Receipt)
    answers = [(keep(photo.name, lambda: both(photo)), truth) for photo, truth in receipts_in(folder, count)]
    seconds = {side: np.mean([answer[side][1] for answer, _ in answers]) for side in ("transformers", "extract")}
    for side, field in itertools.product(seconds, Receipt.model_fields):
        right = sum(is_right(field, answer[side][0].get(field), truth[field]) for answer, truth in answers)
        print(f"{side}, {field}: {right} of {len(answers)} right, at {seconds[side]:.1f} s a record")
    print(f"extract is {seconds['transformers'] / seconds['extract']:.1f} times as fast")


def cost(vlm: Engine, folder: Path, count: int | None, keep: Keep) -> None:
    """On photos of five people. Each way gets its own copy of the pixels, so that none finds them cached."""
    fields: dict[str, Any] = dict.fromkeys(("wears_hard_hat", "wears_vest", "wears_gloves"), (bool, ...))
    three, one = create_model("Worker", **fields), create_model("Worker", wears_hard_hat=(bool, ...))

    def by_hand(image: Image.Image) -> None:
        for corners in vlm.detect(image, "person").to_pixels():
            vlm.extract(ImageOps.pad(image.crop(tuple(corners)), (512, 512), color="grey"), three)

    ways: dict[str, Callable[[Image.Image], object]] = {
        "detect, crop and extract by hand": by_hand,
        "three fields": lambda image: vlm.extract(image, list[three]),  # type: ignore[valid-type]
        "one field": lambda image: vlm.extract(image, list[one]),  # type: ignore[valid-type]
    }

    def each_way(photo: Path) -> Answer:
        image = Image.open(photo).convert("RGB")
        copies = (image.point(lambda value: min(value + shift, 255)) for shift in range(len(ways)))
        return {name: timed(lambda: way(copy))[1] for (name, way), copy in zip(ways.items(), copies, strict=True)}

    vlm.extract(Image.new("RGB", (64, 64)), Site)
    photos = [photo for photo, labels, _ in labelled(folder, None) if len(labels) == 5][:count]
    rows = [keep(photo.name, lambda: each_way(photo)) for photo in photos]
    seconds = {name: np.mean([row[name] for row in rows]) for name in ways}
    for name, mean in seconds.items():
        print(
            f"{name}: {mean:.1f} s on {len(rows)} photos; three fields take {seconds['three fields'] / mean:.2f} of it"
        )


def kept_in(file: Path | None, run: str) -> Keep:
    lines = file.read_text().splitlines() if file and file.exists() else []
    answers = dict(map(json.loads, lines))

    def keep(name: str, ask: Callable[[], Answer]) -> Answer:
        if (key := f"{run} {name}") not in answers:
            answers[key] = ask()
            if file:
                with file.open("a") as out:
                    print(json.dumps([key, answers[key]]), file=out)
        return dict(answers[key])

    return keep


def main() -> None:
    measures = {measure.__name__: measure for measure in (workers, objects, receipts, cost, transformers)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, help="use only this many")
    parser.add_argument("--model", default="smolvlm-256m")
    parser.add_argument("--keep", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    keep = kept_in(arguments.keep, f"{arguments.model} {arguments.measure}")
    with Engine(arguments.model) as vlm:
        measures[arguments.measure](vlm, arguments.folder, arguments.photos, keep)


if __name__ == "__main__":
    main()
