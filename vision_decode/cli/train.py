"""`learn` and `train`: lessons, or a region head for SmolVLM, from labelled folders."""

import argparse
import re
from pathlib import Path
from typing import cast

from vision_decode.cli import options
from vision_decode.cli.evaluate import LABELS_HELP, add_images_flag, add_schema_flags, print_figures
from vision_decode.cli.extract import read_output_format
from vision_decode.errors import InvalidRequest, printable
from vision_decode.lessons import Example, Lesson
from vision_decode.requests import MAX_EXAMPLES, Learn, Request


def register(commands: options.Commands) -> None:
    summary = "make a lesson for each class from a few labelled photos, or one for a schema from corrected records"
    parser = commands.add_parser("learn", help=summary, description=summary)
    parser.add_argument("folder", type=Path, metavar="DATASET", help=f"{LABELS_HELP}; or records, as `eval` reads them")
    add_images_flag(parser)
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="for the files NAME.lesson (default: .)"
    )
    parser.add_argument("--replace", action="store_true", help="write over lessons that are there")
    parser.add_argument("--limit", type=options.count, metavar="N", help="photos for a lesson (30; of records, 100)")
    add_schema_flags(parser, "learn the fields of this JSON Schema")
    options.add_model_flags(parser)
    parser.set_defaults(run=_learn)

    summary = "teach the region head your own objects, from labelled photos"
    parser = commands.add_parser("train", help=summary, description=summary)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER", help=LABELS_HELP)
    add_images_flag(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the head to write; use it with --head")
    parser.add_argument("--replace", action="store_true", help="write over FILE even if another run made it")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--head", type=Path, metavar="FILE", help="start from this head (default: the model's own)")
    start.add_argument("--from-scratch", action="store_true", help="start from nothing; needs thousands of boxes")
    parser.add_argument("--epochs", type=options.count, metavar="N", help="default 4, and more for few photos")
    parser.add_argument("--views", type=options.count, default=3, metavar="N", help="crops of each photo (default 3)")
    parser.add_argument("--limit", type=options.count, metavar="N", help="use N photos, chosen to cover the classes")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="for features, 7 MB a photo (default: FILE.cache)")
    parser.add_argument("--model", default="smolvlm-256m", help="a SmolVLM: short name, hub id or folder")
    parser.add_argument("--device", default="auto", choices=("auto", "cpu"), help="training runs on the CPU")
    parser.add_argument("--dtype", default="auto", help="of the frozen model")
    parser.set_defaults(run=_train)


def _learn(arguments: argparse.Namespace) -> int:
    tasks = _record_tasks(arguments) if arguments.schema else _object_tasks(arguments)
    files = [arguments.out / (re.sub(r"[^\w-]+", "-", task.name).strip("-")[:60] + ".lesson") for task in tasks]
    for index, file in enumerate(files):
        if file.name == ".lesson" or file.name.casefold() in (other.name.casefold() for other in files[:index]):
            files[index] = file = file.with_name(f"{index + 1}.{file.name}")
        if file.exists() and not arguments.replace:
            raise InvalidRequest(f"{file} exists; pass --replace, or give --out another folder")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidRequest(f"cannot make the folder {arguments.out}: {error.strerror}") from None
    with options.open_calls(arguments) as calls:
        for task, file in zip(tasks, files, strict=True):
            lesson = cast(Lesson, calls.run(Request(b"", task), arguments.timeout))
            lesson.save(file)
            print(printable(f"Wrote {file}: {task.name}, from {len(task.examples)} photos"), flush=True)
            for each in lesson.fields:
                outcome = f"{each.after:.0%} with the lesson" if each.options else "left alone"
                print(f"  {printable(each.pointer)}: {each.examples} values, {each.before:.0%} right before, {outcome}")
    return 0


def _record_tasks(arguments: argparse.Namespace) -> list[Learn]:
    from vision_decode.jobs.corrections import read_corrections

    output = read_output_format(arguments)
    records = read_corrections(arguments.folder, output.definition, arguments.images)
    examples = [Example(photo, value=value) for photo, value in records.items() if value is not None]
    chosen = tuple(examples[: arguments.limit or MAX_EXAMPLES])
    return [Learn(arguments.schema.stem, chosen, output, arguments.prompt, arguments.lessons)]


def _object_tasks(arguments: argparse.Namespace) -> list[Learn]:
    """Up to a third of a class's photos are ones without it, since they show what is mistaken for it."""
    from vision_decode.datasets.folders import read_datasets

    [dataset], limit, tasks = read_datasets([arguments.folder], "train", arguments.images), arguments.limit or 30, []
    for name in sorted({name for photo in dataset.photos for name in photo.boxes}):
        without = [photo for photo in dataset.photos if name in photo.absent][: limit // 3]
        photos = [photo for photo in dataset.photos if name in photo.boxes][: limit - len(without)] + without
        tasks.append(Learn(name, tuple(Example(photo.path, photo.boxes.get(name, [])) for photo in photos)))
    if not tasks:
        raise InvalidRequest(f"{printable(dataset.source)} has no labelled boxes to learn from")
    return tasks


def _train(arguments: argparse.Namespace) -> int:
    if arguments.model == "moondream2":
        raise InvalidRequest("moondream2 has region heads of its own; `train` is for SmolVLM")
    if arguments.out.is_dir():
        raise InvalidRequest(f"--out {arguments.out} is a folder; name a file, such as head.safetensors")
    from vision_decode.datasets.folders import describe, read_datasets

    datasets = read_datasets(arguments.folders, "train", arguments.images)
    print(describe(datasets), flush=True)
    from vision_decode.training.recipe import TrainingOptions, train

    names = ("model", "dtype", "head", "from_scratch", "views", "epochs", "limit")
    given = {name: getattr(arguments, name) for name in names}
    settings = TrainingOptions(arguments.cache or Path(f"{arguments.out}.cache"), **given)
    photos = [photo for dataset in datasets for photo in dataset.photos]
    figures = train(photos, arguments.out, settings, replace=arguments.replace)
    print(f"Wrote {printable(str(arguments.out))}")
    if figures["photos"]:
        print_figures({"held out": figures})
    return 0
