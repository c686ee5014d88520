"""What every task is: a generator that yields sequences to decode and returns the result."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

from vision_decode.engine.sequence import Spec
from vision_decode.models.base import Model
from vision_decode.requests import Rectangle
from vision_decode.results import Event, Result


@dataclass(frozen=True)
class Crop:
    """Sequences about a part of the image, which the model sees as an image of its own."""

    window: Rectangle
    specs: list[Spec]


# It resumes once all that it yielded have finished, and never runs on the loop's thread.
Plan = Generator[list[Spec] | Crop, None, Result]


@dataclass(frozen=True)
class Context:
    model: Model
    room: int  # positions for a prompt and its output
    width: int  # of the upright image
    height: int
    emit: Callable[[Event], None]  # called on the loop's thread, so it must not block
