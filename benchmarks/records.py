"""Whether the records of `extract` are true, and whether their scores mean what they say.

python benchmarks/records.py questions DATA    people's questions as descriptions, beside `query`; counts and presence
python benchmarks/records.py objects DATA      each object's colour and material, and what each person does
python benchmarks/records.py workers DATA
python benchmarks/records.py receipts DATA
python benchmarks/records.py pages DATA        drawn invoices, to fit the scores of print on
python benchmarks/records.py fit DATA --keep FILE…     prints an answerer's calibration, from runs with --split train
python benchmarks/records.py report DATA --keep FILE…  prints the figures of several runs together

DATA holds the folders coco, fields, workers and receipts. With --keep FILE a run can be stopped and resumed.
"""

import json
import random
import re
from collections import Counter, defaultdict
from datetime import date, timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from harness import flags_of
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from tqdm import tqdm

from vision_decode import Engine
from vision_decode.datasets.folders import read_folders
from vision_decode.evaluation.records import summarise
from vision_decode.geometry.boxes import areas
from vision_decode.models.answerers.calibration import log_odds_of
from vision_decode.tasks.extract import record as extracting
from vision_decode.tasks.extract.judging import Judged, judge
from vision_decode.tasks.extract.values import leaves_of
from vision_decode.training.calibration import platt_line

COLOURS = ["black", "white", "gray", "red", "green", "blue", "yellow", "brown", "orange"]
MATERIALS = ["wood", "metal", "plastic", "glass", "fabric", "ceramic", "paper", "leather"]
ACTIONS = {"sit": "is_sitting", "stand": "is_standing", "ride": "is_riding", "eat": "is_eating", "lay": "is_lying_down"}
ACTIONS |= {"smile": "is_smiling", "jump": "is_jumping", "talk_on_phone": "talks_on_phone", "ski": "is_skiing"}
BOOLEAN, INTEGER, STRING, BOX = {"type": "boolean"}, {"type": "integer"}, {"type": "string"}, {"x-ground": "box"}
CORNERS = ("x_min", "y_min", "x_max", "y_max")


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def nullable(schema):
    return {"anyOf": [schema, {"type": "null"}]}


def judged(vlm, image, schema, truth, measures, **options):
    """A row for each value. `measures` names the fields, and a set in `truth` holds every right answer."""
    with mock.patch.object(extracting, "scores_of", wraps=extracting.scores_of) as scoring:
        result = vlm.extract(image, schema, **options)
    leaves = dict(leaves_of(scoring.call_args[0][0])) if scoring.called else {}
    rows = []
    for each in judge(result, truth):
        leaf = leaves.get(each.pointer)
        if (measure := measures.get(each.field.rpartition("/")[2])) and (leaf or "*" not in each.field):
            right = leaf.value in each.truth if leaf and isinstance(each.truth, set) else each.right
            raw = [leaf.kind, leaf.belief] if leaf and not leaf.missing else ["", None]
            rows.append([measure, bool(right), *raw, str(each.truth), str(leaf and leaf.value)])
    return rows


def photos_of(data, split):
    photos = read_folders([data / "coco" / split])
    return {int(photo.path.stem): photo for photo in photos}


def questions(vlm, arguments):
    photos, asked = photos_of(arguments.data, arguments.split), defaultdict(list)
    names = sorted({name for photo in photos.values() for name in photo.boxes})
    for row in json.loads((arguments.data / "fields/questions.json").read_bytes()):
        if row["image_id"] in photos:
            asked[row["image_id"]].append(row)

    def ask(number):
        photo, fields, truth, measures, rows = photos[number], {}, {}, {}, []
        for index, row in enumerate(asked[number][:6]):
            kind, answer, colours = row["kind"], row["answer"], [*COLOURS, "pink", "purple"]
            if kind in ("yes_no", "presence"):
                kind, schema, true = "yes or no", BOOLEAN, answer == "yes"
            elif kind == "count" and answer.isdecimal():
                schema, true = INTEGER, int(answer)
            elif kind == "choice" or (kind == "colour" and answer in colours):
                schema, true = {"enum": row.get("choices", colours)}, answer
            elif kind == "open":
                schema, true = STRING, answer
            else:
                continue
            name = f"q{index}"
            fields[name], truth[name] = {**schema, "description": row["question"]}, true
            measures[name] = f"question: {kind}"
            if arguments.split == "val" and kind in ("yes or no", "colour", "count"):
                free = vlm.query(photo.path, row["question"] + "\nGive a very brief answer." * (kind != "yes or no"), 3)
                rows.append([f"query: {kind}", re.findall(r"\w+|$", free.text.lower())[0] == answer, "", None])
        draw, counts = random.Random(number), {name: len(boxes) for name, boxes in photo.boxes.items() if boxes}
        held, lacked = sorted(counts), [name for name in names if name not in counts]
        for name in (*draw.sample(held, min(1, len(held))), draw.choice(lacked)):
            key = f"has_{name.replace(' ', '_')}"
            fields[key], truth[key], measures[key] = BOOLEAN, name in counts, "is there one"
        if few := [name for name in held if counts[name] <= 4]:
            key = f"{(name := draw.choice(few)).replace(' ', '_')}_count"
            fields[key], truth[key], measures[key] = INTEGER, counts[name], "count of one to four"
        return rows + judged(vlm, photo.path, record(**fields), truth, measures)

    # Those with the rarer kinds of question first.
    numbers = random.Random(0).sample(sorted(asked), len(asked))
    numbers.sort(key=lambda n: -len({row["kind"] for row in asked[n]} & {"choice", "colour", "count"}))
    return {str(number): lambda number=number: ask(number) for number in numbers}


def objects(vlm, arguments):
    """Each is found inside its true box, and then asked about."""
    photos = photos_of(arguments.data, arguments.split)

    def ask(row):
        true = defaultdict(set)
        for key, holds in row["attributes"].items():
            true[key.partition(":")[0]] |= {key.partition(":")[2]} if holds else set()
        fields, truth, measures = {}, {}, {}
        for name, options in (("color", COLOURS), ("material", MATERIALS)):
            if true[name] & set(options):
                fields[name], truth[name], measures[name] = {"enum": options}, true[name], f"object: {name}"
        known = [action for action in ACTIONS if f"action:{action}" in row["attributes"]]
        random.Random(row["image_id"]).shuffle(known)
        for side in (True, False):
            for action in [action for action in known if (action in true["action"]) == side][:2]:
                name = ACTIONS[action]
                fields[name], truth[name], measures[name] = BOOLEAN, side, "person: action"
        things = {"type": "array", "items": record(where=BOX, **fields), "maxItems": 1, "x-find": row["category"]}
        truth["where"] = dict(zip(CORNERS, row["box"], strict=True))
        schema, image = record(things=things), photos[row["image_id"]].path
        return judged(vlm, image, schema, {"things": [truth]}, measures, roi=row["box"]) if fields else []

    rows = json.loads((arguments.data / "fields/attributes.json").read_bytes())
    rows = [row for row in rows if row["image_id"] in photos and areas(np.array(row["box"])) > 0.02]
    rows = [row for row in rows if row["source"] in arguments.sources]
    return {
        f"{row['image_id']} {row['box']}": lambda row=row: ask(row) for row in random.Random(0).sample(rows, len(rows))
    }


def workers(vlm, arguments):
    folder = arguments.data / "workers"
    labels = json.loads((folder / "annotations.json").read_bytes())
    schema = record(workers={"type": "array", "items": record(where=BOX, wears_hard_hat=BOOLEAN, wears_vest=BOOLEAN)})

    def ask(image):
        truth = []
        for label in (label for label in labels["annotations"] if label["image_id"] == image["id"]):
            x, y, width, height = np.divide(label["bbox"], [image["width"], image["height"]] * 2).tolist()
            worn = {f"wears_{name}": true for name, true in label["attributes"].items() if true is not None}
            truth.append({"where": dict(zip(CORNERS, (x, y, x + width, y + height), strict=True)), **worn})
        measures = {"wears_hard_hat": "worker: hard hat", "wears_vest": "worker: vest"}
        return judged(vlm, folder / "images" / image["file_name"], schema, {"workers": truth}, measures)

    return {image["file_name"]: lambda image=image: ask(image) for image in labels["images"]}


def receipts(vlm, arguments):
    folder, measures = arguments.data / "receipts", {"date": "receipt: date", "total": "receipt: total"}

    def ask(name, true):
        truth = {"date": true["date"], "total": float(re.sub(r"[^\d.]", "", true["total"]))}
        return judged(vlm, folder / "images" / name, record(date=STRING, total={"type": "number"}), truth, measures)

    return {
        name: lambda item=(name, true): ask(*item)
        for name, true in json.loads((folder / "fields.json").read_bytes()).items()
    }


def pages(vlm, arguments):
    """Labelled figures among others, at sizes and blurs from plain to hard to read. One field is absent from each."""
    labels = ["Total", "Subtotal", "Tax", "Deposit", "Balance", "Shipping", "Discount", "Cash", "Change", "Weight"]

    def ask(seed):
        draw = random.Random(seed)
        *present, absent = draw.sample(labels, draw.randint(4, 9))
        values = {label: round(draw.uniform(1, 10 ** draw.randint(1, 3)), 2) for label in present}
        day, code = (
            date(2019, 1, 13) + timedelta(30.44 * draw.randrange(60) + draw.randrange(1, 13)),
            draw.randrange(10**6),
        )
        lines = [f"{label}{draw.choice([':', '', '  '])} {value:.2f}" for label, value in values.items()]
        lines += [f"Date {day:{draw.choice(['%d/%m/%Y', '%Y-%m-%d', '%d %b %Y'])}}", f"Order number {code:06}"]
        page, size = Image.new("L", (512, 600), draw.randint(215, 255)), draw.randint(9, 20)
        for index, line in enumerate(["HARBOUR STORES", *draw.sample(lines, len(lines))]):
            ImageDraw.Draw(page).text(
                (30, 20 + 1.6 * size * index), line, draw.randint(0, 110), ImageFont.load_default(size)
            )
        page = page.rotate(draw.uniform(-3, 3), Image.Resampling.BICUBIC, fillcolor=235)
        truth = {label.lower(): values[label] for label in present[:2]} | {
            "date": f"{day}",
            "order_number": f"{code:06}",
        }
        fields = {name: {"type": "number"} for name in truth} | {
            "date": {**STRING, "format": "date"},
            "order_number": STRING,
        }
        fields[absent.lower()], truth[absent.lower()] = nullable({"type": "number"}), None
        measures = {name: "page: absent" if true is None else "page: present" for name, true in truth.items()}
        return judged(
            vlm, page.filter(ImageFilter.GaussianBlur(draw.uniform(0, 0.9))), record(**fields), truth, measures
        )

    return {str(seed): lambda seed=seed: ask(seed) for seed in range(60)}


def fit(vlm, arguments):
    """Platt's scaling for each kind of step, drawn a little towards taking the model at its word."""
    # These counts are asked only of what is there, and would teach that finding none is always wrong.
    rows, fits = [row for row in kept_rows(arguments.keep) if row[:3:2] != ["count of one to four", "none"]], {}
    for kind in sorted({row[2] for row in rows} - {"", "box"}):
        beliefs, rights = torch.tensor([[log_odds_of(row[3]), row[1]] for row in rows if row[2] == kind]).T
        fits[kind] = tuple(round(weight, 2) for weight in platt_line(beliefs, rights).tolist())
        print(f"{kind}: {len(rights)} values")
    print(fits)


def report(vlm, arguments, rows=None):
    chance, measures = vlm._roles.answerer.info.calibration.chance, defaultdict(list)
    for measure, right, kind, belief, *said in rows or kept_rows(arguments.keep):
        measures[measure].append(
            Judged(measure, right, None if belief is None else chance(kind, belief), truth=said[:1])
        )
    ours = {name: each for name, each in sorted(measures.items()) if not name.startswith("query")}
    for name, each in (
        *sorted(measures.items()),
        ("all of extract's", [one for some in ours.values() for one in some]),
    ):
        summary, line = summarise(each), ""
        if Counter(one.truth[0] for one in each if one.truth).keys() == {"True", "False"}:
            sides = [np.mean([one.right for one in each if one.truth == [side]]) for side in ("True", "False")]
            line += f" (balanced {np.mean(sides):.0%})"
        if summary.calibration_error is not None:
            line += f"; calibration error {summary.calibration_error:.1%}; {summary.sure_share:.0%} scored 0.9 or more"
            line += f", {summary.sure_accuracy:.0%} of them right" if summary.sure_share else ""
            sure, wrong = (np.array([one.score or 0 for one in each if one.right == side]) for side in (True, False))
            line += f"; AUC {(np.sign(sure[:, None] - wrong).mean() + 1) / 2:.2f}" if len(sure) and len(wrong) else ""
        print(f"{name}: {summary.accuracy:.0%} of {summary.values}{line}")
    print(f"mean over the kinds: {np.mean([summarise(each).accuracy for each in ours.values()]):.0%}")


def kept_rows(files):
    return [row for file in files for line in file.read_text().splitlines() for row in json.loads(line)[1]]


def main():
    flags = flags_of(__doc__, questions, objects, workers, receipts, pages, fit, report)
    flags.add_argument("data", type=Path)
    flags.add_argument("--split", choices=["train", "val"], default="val")
    flags.add_argument("--sources", nargs="+", default=["OVAD", "V-COCO"], help="OVAD's licence allows no fit on it")
    flags.add_argument("--limit", type=int, help="photos")
    flags.add_argument("--keep", type=Path, nargs="+", default=[], metavar="FILE")
    flags.add_argument("--model", default="smolvlm-256m")
    flags.add_argument("--finder")
    arguments = flags.parse_args()
    with Engine(arguments.model, finder=arguments.finder) as vlm:
        if not (cases := arguments.part(vlm, arguments)):
            return
        done = dict(
            json.loads(line) for file in arguments.keep if file.exists() for line in file.read_text().splitlines()
        )
        for name in tqdm([name for name in list(cases)[: arguments.limit] if name not in done], disable=None):
            done[name] = cases[name]()
            for file in arguments.keep[:1]:
                with file.open("a") as kept:
                    print(json.dumps([name, done[name]]), file=kept)
        report(vlm, arguments, [row for rows in done.values() for row in rows])


if __name__ == "__main__":
    main()
