"""What can be asked. Each task checks its own options, so every way in refuses the same things."""

import math
import numbers
from dataclasses import dataclass, field
from typing import Any, Literal

from vision_decode.errors import InvalidRequest
from vision_decode.images import ImageInput

MAX_PHRASES = 256
MAX_PHRASE_CHARACTERS = 200
MAX_TEXT_CHARACTERS = 16_000
MAX_OBJECTS = 300
MAX_ROI_POINTS = 256
MAX_TILES = 8  # along a side
CAPTION_LENGTHS = ("short", "normal", "long")

Rectangle = tuple[float, float, float, float]
Polygon = tuple[tuple[float, float], ...]
Size = tuple[float, float]


@dataclass(frozen=True)
class Locate:
    """Boxes, or with `sized` false, points."""

    phrases: tuple[str, ...]
    sized: bool = True
    max_objects: int = 50
    threshold: float | None = None
    roi: Rectangle | Polygon | None = None
    min_size: Size | None = None
    max_size: Size | None = None
    distinct: bool = True
    tiles: int = 1

    def __post_init__(self) -> None:
        _settle(
            self,
            phrases=_phrases(self.phrases),
            max_objects=_whole("max_objects", self.max_objects, 1, MAX_OBJECTS),
            threshold=None if self.threshold is None else _number("threshold", self.threshold, 0, 1),
            roi=_roi(self.roi),
            min_size=_size("min_size", self.min_size),
            max_size=_size("max_size", self.max_size),
            distinct=bool(self.distinct),
            tiles=_whole("tiles", self.tiles, 1, MAX_TILES),
        )
        if self.max_size and 0 in self.max_size:
            raise InvalidRequest(f"max_size {self.max_size} leaves no room for a box; both sides must be above 0")
        if self.min_size and self.max_size and any(a > b for a, b in zip(self.min_size, self.max_size, strict=True)):
            raise InvalidRequest(f"min_size {self.min_size} is larger than max_size {self.max_size}")


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 256
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        _settle(
            self,
            max_tokens=_whole("max_tokens", self.max_tokens, 1, 2**31 - 1),
            temperature=_number("temperature", self.temperature, 0, 100),
            top_p=_number("top_p", self.top_p, 0, 1),
            seed=None if self.seed is None else _whole("seed", self.seed, -(2**63), 2**63 - 1),
        )


@dataclass(frozen=True)
class Query:
    question: str
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        _settle(self, question=_text("the question", self.question, MAX_TEXT_CHARACTERS))


@dataclass(frozen=True)
class Caption:
    length: str = "normal"
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        if self.length not in CAPTION_LENGTHS:
            raise InvalidRequest(f"length is {_shown(self.length)}; it must be one of {', '.join(CAPTION_LENGTHS)}")


@dataclass(frozen=True)
class OutputFormat:
    """An output type in the form that travels: JSON Schema as JSON text, or a regular expression."""

    kind: Literal["json_schema", "regex"]
    definition: str


@dataclass(frozen=True)
class Extract:
    output: OutputFormat
    prompt: str = "Describe it."
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        _settle(self, prompt=_text("the prompt", self.prompt, MAX_TEXT_CHARACTERS))


Task = Locate | Query | Caption | Extract


@dataclass(frozen=True)
class Request:
    image: ImageInput
    task: Task
    urgent: bool = False  # a live frame, which goes ahead of other work


def checked_timeout(timeout: float | None) -> float | None:
    """Seconds, or None for no limit. A timeout that has already passed is legal, and is missed."""
    if timeout is None:
        return None
    seconds = _number("timeout", timeout, -math.inf, math.inf)
    return None if seconds > 1e8 else max(seconds, 0.0)


def _settle(task: object, **values: object) -> None:
    for name, value in values.items():
        object.__setattr__(task, name, value)


def _shown(value: object) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else text[:57] + "..."


def _number(name: str, value: Any, low: float, high: float) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not low <= value <= high:
        bounds = f" from {low} to {high}" if math.isfinite(high) else ""
        raise InvalidRequest(f"{name} is {_shown(value)}; it must be a number{bounds}")
    return float(min(max(value, -(2**63)), 2**63))  # a larger int may not fit a float


def _whole(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise InvalidRequest(f"{name} is {_shown(value)}; it must be a whole number from {low} to {high}")
    return int(value)


def _text(name: str, value: Any, limit: int) -> str:
    if not isinstance(value, str):
        raise InvalidRequest(f"{name} is {_shown(value)}; it must be text")
    text = value.strip()
    if not text:
        raise InvalidRequest(f"{name} is empty")
    if len(text) > limit:
        raise InvalidRequest(f"{name} {_shown(text)} has {len(text)} characters; the limit is {limit}")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidRequest(f"{name} {_shown(text)} is not valid Unicode") from None
    return text


def _items(name: str, value: Any, form: str) -> list[Any]:
    try:
        if not isinstance(value, str | bytes):
            return list(value)
    except TypeError:
        pass
    raise InvalidRequest(f"{name} is {_shown(value)}; it must be {form}")


def _phrases(value: Any) -> tuple[str, ...]:
    given = [value] if isinstance(value, str) else _items("phrases", value, "a phrase or a list of them")
    if not 1 <= len(given) <= MAX_PHRASES:
        raise InvalidRequest(f"{len(given)} phrases were given; a request takes 1 to {MAX_PHRASES}")
    # A phrase given twice would return each of its objects twice.
    return tuple(dict.fromkeys(_text("a phrase", phrase, MAX_PHRASE_CHARACTERS) for phrase in given))


def _fractions(name: str, value: Any, count: int, form: str) -> tuple[float, ...]:
    items = _items(name, value, form)
    if len(items) != count:
        raise InvalidRequest(f"{name} is {_shown(value)}; it must be {form}")
    return tuple(_number(f"a value of {name}, as a fraction of the image,", item, 0, 1) for item in items)


def _size(name: str, value: Any) -> tuple[float, ...] | None:
    return None if value is None else _fractions(name, value, 2, "(width, height)")


def _roi(value: Any) -> tuple[Any, ...] | None:
    if value is None:
        return None
    form = "(x_min, y_min, x_max, y_max) or a polygon [(x, y), ...]"
    items = _items("roi", value, form)
    if all(isinstance(item, numbers.Real) for item in items):
        x_min, y_min, x_max, y_max = rectangle = _fractions("roi", items, 4, form)
        if x_min >= x_max or y_min >= y_max:
            raise InvalidRequest(f"roi {rectangle} is reversed or empty: x_min must be below x_max, y_min below y_max")
        return rectangle
    if not 3 <= len(items) <= MAX_ROI_POINTS:
        raise InvalidRequest(f"roi has {len(items)} points; a polygon takes 3 to {MAX_ROI_POINTS}")
    return tuple(_fractions("roi", point, 2, form) for point in items)
