"""What a request returns. Coordinates are fractions of the upright image, from its top left."""

from dataclasses import dataclass, field
from typing import Any, Literal

from vision_decode.conversions import BoxConversions, PointConversions

Finish = Literal["stop", "limit"]  # "limit": a budget ended it


def _grounded_schema(kind: str, core_schema: Any, handler: Any) -> Any:
    """In a Pydantic model, a box or a point is a field that `extract` has the region head fill."""
    schema = handler(core_schema)
    handler.resolve_ref_schema(schema)["x-ground"] = kind
    return schema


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

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        return _grounded_schema("box", core_schema, handler)


@dataclass(frozen=True)
class Point:
    label: str
    score: float
    x: float
    y: float

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        return _grounded_schema("point", core_schema, handler)


@dataclass(frozen=True)
class Detections(BoxConversions):
    objects: list[Box]
    finish: Finish
    width: int  # of the upright image, in pixels
    height: int


@dataclass(frozen=True)
class Points(PointConversions):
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
