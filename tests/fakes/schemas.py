"""Varied schemas: generated ones, and the kinds that Pydantic emits."""

import datetime
import enum
import ipaddress
import random
import uuid
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import UUID4, BaseModel, Field

from vision_decode import Box, Point

_NAMES = [
    "name",
    "kind",
    "count",
    "colour",
    "größe",
    "名前",
    "a b",
    'say "x"',
    "items",
    "type",
    "$ref",
    "a/b",
    "<image>",
]
_OPTIONS = ["car", "car door", "猫", "café", "", "a\\b", "line\nbreak", "<end_of_utterance>", "🙂", 0, -1.5, True, None]
_PATTERNS = ["^[A-Z]{2}-\\d{3}$", "^(red|green)+$", "ab", "^x", "z$", "^[а-я]{1,4}$", "^\\w+ \\w+$"]
_FORMATS = ["date", "time", "date-time", "email", "uuid", "ipv4", "ipv6", "hostname", "duration", "uri"]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def generated(seed):
    rng = random.Random(seed)
    schema = _object(rng, 3) if seed % 4 else _any(rng, 2)
    return {**schema, "$defs": {"leaf": _scalar(rng), "pair": record(a=_scalar(rng), b={"$ref": "#/$defs/leaf"})}}


def _scalar(rng):
    low = rng.choice([-1000, -3, 0, 1, 17, 10**6])
    length = rng.randrange(6)
    return rng.choice(
        [
            {"type": rng.choice(["boolean", "null", "integer", "number", "string"])},
            {"type": "integer", "minimum": low, "maximum": low + rng.choice([0, 1, 9, 5000])},
            {"type": "integer", "exclusiveMinimum": low, "multipleOf": rng.choice([2, 5, 7])},
            {"type": "number", "minimum": low / 8, "maximum": low / 8 + rng.choice([0.01, 1, 99.5])},
            {"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": low + 1},
            {"type": "string", "minLength": length, "maxLength": length + rng.randrange(8)},
            {"type": "string", "pattern": rng.choice(_PATTERNS)},
            {"type": "string", "format": rng.choice(_FORMATS)},
            {"type": [rng.choice(["string", "integer"]), "null"]},
            {"enum": rng.sample(_OPTIONS, rng.randint(1, 5))},
            {"const": rng.choice([*_OPTIONS, {"a": [1]}])},
        ]
    )


def _object(rng, depth):
    properties = {name: _any(rng, depth - 1) for name in rng.sample(_NAMES, rng.randint(1, 4))}
    if rng.random() < 0.15:
        box = {"x-ground": rng.choice(["box", "point"]), "description": "cup"}
        many = {"type": "array", "items": box, "minItems": rng.randrange(3), "maxItems": 3}
        properties["where"] = rng.choice([box, many, {"anyOf": [box, {"type": "null"}]}])
    extra = rng.choice([{}, {}, {"additionalProperties": False}, {"additionalProperties": {"type": "integer"}}])
    return {**record(**properties), "required": [name for name in properties if rng.random() < 0.8], **extra}


def _any(rng, depth):
    kind = rng.randrange(12) if depth > 0 else 11
    least = rng.randrange(3)
    if kind < 2:
        return _object(rng, depth)
    if kind < 4:
        most = rng.choice([{}, {"maxItems": least + 2}])
        return {"type": "array", "items": _any(rng, depth - 1), "minItems": least, **most}
    if kind == 4:
        return {"anyOf": [_any(rng, depth - 1), rng.choice([{"type": "null"}, _any(rng, depth - 1)])]}
    if kind == 5:
        return {"$ref": rng.choice(["#/$defs/leaf", "#/$defs/pair"])}
    if kind == 6:
        return rng.choice(
            [
                {"type": "array", "prefixItems": [_scalar(rng), _scalar(rng)], "items": False, "minItems": 2},
                {"type": "object", "additionalProperties": _scalar(rng), "minProperties": min(least, 1)},
                {"allOf": [record(a=_scalar(rng)), record(b=_scalar(rng))]},
                {"oneOf": [{"type": "integer"}, record(a=_scalar(rng))]},
                {},
            ]
        )
    return _scalar(rng)


class Animal(enum.Enum):
    CAT = "猫"
    DOG = "chien à poils"


class Bounded(BaseModel):
    count: int = Field(ge=3, le=12)
    share: float = Field(gt=0, lt=1)
    code: str = Field(pattern=r"^[A-Z]{3}$")
    price: Decimal = Field(ge=0)


class Nested(BaseModel):
    animal: Animal | None
    rows: list[list[Annotated[int, Field(ge=0, le=9)]]]
    inner: Bounded | None = None
    pair: tuple[int, bool]
    counts: dict[str, int]


class Tree(BaseModel):
    children: list["Tree"] = []
    left: "Tree | None" = None
    name: str = Field(max_length=4, alias="Name")


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    collar: Box | None = None


class Pets(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(min_length=1)


class Formats(BaseModel):
    day: datetime.date
    moment: datetime.datetime
    clock: datetime.time
    any_id: uuid.UUID
    random_id: UUID4
    address: ipaddress.IPv4Address


class Damage(BaseModel):
    damaged: bool
    kind: Literal["dent", "scratch"]
    where: Box
    wheels: list[Point] = Field(max_length=4)


MODELS = [Bounded, Nested, Tree, Pets, Formats, Damage]
