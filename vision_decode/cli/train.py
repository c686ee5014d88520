"""`train`: a region head for SmolVLM from labelled folders."""

import argparse
from pathlib import Path

from vision_decode.cli import options
from vision_decode.cli.evaluate import print_figures
from vision_decode.errors import InvalidRequest


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("train", help="train a region head on labelled photos")
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER", help="annotations.json beside images/")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the head to write; use it with --head")
    parser.add_argument("--epochs", type=options.count, default=8, metavar="N", help="default 8")
    parser.add_argument("--views", type=options.count, default=2, metavar="N", help="crops of each photo (default 2)")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="for features, 3 MB a view (default: FILE.cache)")
    parser.add_argument("--model", default="smolvlm-256m", help="a SmolVLM: short name, hub id or folder")
    parser.add_argument("--device", default="auto", choices=("auto", "cpu"), help="training runs on the CPU")
    parser.add_argument("--dtype", default="auto", help="of the frozen model")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    if arguments.model == "moondream2":
        raise InvalidRequest("moondream2 has region heads of its own; `train` is for SmolVLM")
    if arguments.out.is_dir():
        raise InvalidRequest(f"--out {arguments.out} is a folder; name a file, such as head.safetensors")
    from vision_decode.training.recipe import train

    figures = train(
        arguments.folders,
        arguments.out,
        model=arguments.model,
        dtype=arguments.dtype,
        cache=arguments.cache or Path(f"{arguments.out}.cache"),
        views=arguments.views,
        epochs=arguments.epochs,
    )
    print(f"Wrote {arguments.out}")
    print_figures({"held out": figures})
    return 0
