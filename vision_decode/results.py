"""What a request returns. Coordinates are fractions of the upright image, from its top left."""

from dataclasses import dataclass, field
from typing import Any, Literal

Finish = Literal["stop", "limit"]  # "limit": a budget ended it


@dataclass(frozen=True)
class Box:
    label: str
    score: float
    x_min: float
    y_min: float
    x_max: float
    y_max: float

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.x_min, self.y_min, self.x_max, self.y_max


@dataclass(frozen=True)
class Point:
    label: str
    score: float
    x: float
    y: float


@dataclass(frozen=True)
class Detections:
    objects: list[Box]
    finish: Finish
    width: int  # of the upright image, in pixels
    height: int


@dataclass(frozen=True)
class Points:
    points: list[Point]
    finish: Finish
    width: int
    height: int


@dataclass(frozen=True)
class Text:
    text: str
    finish: Finish
    width: int
    height: int


@dataclass(frozen=True)
class Extraction:
    value: Any
    has_value: bool  # false when a budget left no valid value
    finish: Finish
    width: int
    height: int
    probabilities: dict[str, float] = field(default_factory=dict)  # of each option, when the type is a choice


Result = Detections | Points | Text | Extraction
Event = Box | Point | str  # a piece of a result, streamed as it commits
