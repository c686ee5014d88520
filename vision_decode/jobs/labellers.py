"""Opening a model for a job, and telling it from other models."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from vision_decode.jobs.asking import Asker
from vision_decode.jobs.description import ModelIdentity
from vision_decode.jobs.run import Labeller
from vision_decode.requests import Task


@contextlib.contextmanager
def open_direct(
    open_calls: Callable[[], Any], engine_options: Mapping[str, Any], task: Task, timeout: float | None
) -> Iterator[Labeller]:
    """`open_calls` gives an engine or a client."""
    with open_calls() as calls:
        yield Labeller(identify(calls.info(), engine_options), Asker(calls, task, timeout).outcomes)


def identify(info: Mapping[str, Any], engine_options: Mapping[str, Any]) -> ModelIdentity:
    """Device and dtype are left out, so that a job can move to another machine."""
    name, head = str(info["model"]), engine_options.get("head")
    if engine_options.get("model") and Path(name).is_dir():
        name = str(Path(name).resolve())
    digest = hashlib.sha256(Path(head).read_bytes()).hexdigest() if head else None
    # Six places, since a server may send it in single precision.
    threshold = round(float(info["default_threshold"]), 6)
    max_crops, input_size = engine_options.get("max_crops"), engine_options.get("input_size")
    return ModelIdentity(name, threshold, digest, max_crops, input_size, info.get("head") or None)
