"""Flags that several commands share, and what they open."""

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, TypeAlias

from vision_decode.errors import InvalidRequest, VisionDecodeError, printable
from vision_decode.lessons import Lesson
from vision_decode.requests import OPTIONS, options_of

if TYPE_CHECKING:
    from vision_decode.api.client import Client
    from vision_decode.api.engine import Engine

Commands: TypeAlias = "argparse._SubParsersAction[Any]"

_ENGINE_FLAGS = (
    "model",
    "finder",
    "segmenter",
    "backend",
    "device",
    "dtype",
    "pipelined",
    "head",
    "max_crops",
    "input_size",
    "max_pixels",
    "kv_cache_mb",
)


def add_loading_flags(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    """Which model, where and how. Each defaults to None, which leaves `Engine`'s own default."""
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model", help="smolvlm-256m (default), smolvlm-500m, owlvit-b32 (fast), qwen3-vl-2b, a hub id or a folder"
    )
    add_role_flags(group)
    group.add_argument("--device", help="auto (default), cpu, cuda or cuda:N")
    group.add_argument("--dtype", help="auto (default), float32, bfloat16, float16 or int8")
    group.add_argument("--head", metavar="FILE", help="a region head made by `train`")
    group.add_argument("--max-crops", type=int, metavar="N", help="cap on Moondream 2's crops of an image")
    group.add_argument(
        "--input-size",
        type=int,
        metavar="PX",
        help="the side of what the model sees (default 512; owlvit-b32 480; 768 through transformers)",
    )
    return group


def add_role_flags(group: "argparse._ActionsContainer") -> None:
    group.add_argument("--finder", help="finds objects in place of the model's own: owlvit-b32, a hub id or a folder")
    group.add_argument("--segmenter", help="makes masks: sam2.1-tiny (default), a hub id or a folder")
    group.add_argument("--backend", help="auto (default) prefers our own port of a model; transformers never uses it")


def add_model_flags(parser: argparse.ArgumentParser, *, server: bool = True) -> None:
    group = add_loading_flags(parser)
    group.add_argument("--pipelined", action=argparse.BooleanOptionalAction, help="overlap host and device (default)")
    group.add_argument("--max-pixels", type=int, metavar="N", help="refuse larger images (default 100,000,000)")
    group.add_argument(
        "--kv-cache-mb", type=int, metavar="MB", help="the size of the KV cache (default: by the device)"
    )
    if server:
        group = parser.add_argument_group("server")
        group.add_argument("--server", metavar="ADDRESS", help="ask this server instead of loading a model")
        group.add_argument("--api-key", metavar="KEY", help="its key (default: $VISION_DECODE_API_KEY)")
        group.add_argument("--tls", action="store_true", help="connect with TLS")
        group.add_argument("--tls-ca", metavar="FILE", help="connect with TLS, trusting this certificate")
        group.add_argument("--timeout", type=float, metavar="SECONDS", help="for each request, local ones too")


def add_option_flags(parser: argparse.ArgumentParser, *tasks: str, only: Collection[str] = OPTIONS) -> None:
    """A flag for each option of these tasks. Each defaults to None, which leaves the task's own default."""
    group = parser.add_argument_group("options (coordinates and sizes are fractions of the image)")
    defaults = {name: value for task in tasks for name, value in options_of(task).items() if name in only}
    for name, default in defaults.items():
        option = OPTIONS[name]
        how: dict[str, Any] = {"type": option.kind, "metavar": option.metavar}
        if option.kind is bool:
            how, shown = {"action": argparse.BooleanOptionalAction}, " (default)" * default
        else:
            how |= {"type": numbers, "nargs": "+"} if option.kind is tuple else {}
            how |= {"type": str, "nargs": "+", "action": "append"} if option.kind is list else {}
            shown = "" if default in (None, ()) else f" (default {default})"
        group.add_argument(flag_of(name), help=option.summary + shown, **how)


def add_lesson_flag(parser: "argparse._ActionsContainer", summary: str) -> None:
    how: dict[str, Any] = {"action": "extend", "nargs": "+", "default": [], "type": _lesson}
    parser.add_argument("--lesson", dest="lessons", metavar="FILE", help=f"{summary}; `learn` makes it", **how)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def engine_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return _given(arguments, *_ENGINE_FLAGS)


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The values of the option flags that were given, as `make_task` takes them."""
    options = _given(arguments, *OPTIONS)
    for name, parts in options.items():
        if OPTIONS[name].kind is tuple:
            numbers = [number for part in parts for number in part]
            polygon = name == "roi" and len(numbers) > 4
            options[name] = [numbers[at : at + 2] for at in range(0, len(numbers), 2)] if polygon else numbers
    return options


def open_engine(arguments: argparse.Namespace) -> "Engine":
    if "torch" not in sys.modules:
        gc.disable()  # searching torch's objects for garbage, now and at exit, would take a quarter of a command's time
        importlib.import_module("vision_decode.api.engine")
        gc.freeze()
        gc.enable()
    from vision_decode.api.engine import Engine

    return Engine(**engine_options(arguments))


def open_calls(arguments: argparse.Namespace) -> "Engine | Client":
    """A client if `--server` was given, else an engine."""
    if not arguments.server:
        return open_engine(arguments)
    if given := engine_options(arguments):
        flag = flag_of(next(iter(given)))
        raise InvalidRequest(f"{flag} cannot be used with --server: give it to `vision-decode serve`")
    from vision_decode.api.client import Client

    key = arguments.api_key or os.environ.get("VISION_DECODE_API_KEY")
    return Client(arguments.server, api_key=key, tls=arguments.tls, tls_ca=arguments.tls_ca)


def report(error: VisionDecodeError) -> int:
    """Prints one line, and returns the exit status: 2 for the caller's fault, else 1."""
    print("vision-decode:", printable(" ".join(str(error).splitlines())), file=sys.stderr)
    return 2 if isinstance(error, InvalidRequest) else 1


def count(text: str) -> int:
    """An argument type: a whole number from 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _lesson(path: str) -> Lesson:
    try:
        return Lesson.load(path)
    except InvalidRequest as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.replace(",", " ").replace(";", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers with commas between them") from None
