"""Refuses what is too large or cannot be enforced. Quick, and needs no library, so clients run it too."""

import json
import re
from typing import Any, NoReturn

from vision_decode.errors import InvalidRequest
from vision_decode.requests import OutputFormat
from vision_decode.schemas.tree import COMBINERS, GROUND, Schema, children, refusal, resolve, rules, shown, walk

MAX_SCHEMA_BYTES = 64 * 1024
MAX_DEPTH = 16
MAX_PROPERTIES = 128
MAX_OPTIONS = 1000
MAX_REGEX_BYTES = 4096
MAX_NUMBER = 2**53
_MAX_JSON_DEPTH = 6 * MAX_DEPTH  # a level may take a union, a list and a map of properties to spell

BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_NESTING = ("properties", "additionalProperties", "items", "prefixItems")
_ENFORCED = {"type", "enum", "const", "$ref", "required", "pattern", "format", "multipleOf", GROUND}.union(
    BOUNDS, _COUNTS, _NESTING, COMBINERS
)
_HARMLESS = {"uniqueItems": False, "propertyNames": {"type": "string"}}  # with these values they say nothing
_INSTEAD = {"nullable": 'add "null" to `type`', "additionalItems": "use `prefixItems` and `items`"}


def check_output(output: OutputFormat) -> None:
    if output.kind == "regex":
        _check_regex(output.definition, "the regex")
    else:
        read_schema(output.definition)


def read_schema(text: str) -> Schema:
    if (size := len(text.encode(errors="replace"))) > MAX_SCHEMA_BYTES:
        raise InvalidRequest(f"the schema is {size:,} bytes; the limit is {MAX_SCHEMA_BYTES:,}")
    root = parse_json(text)
    _check_json(root, 0)
    _check_node(root, "#", 0)
    _check_references(root)
    return root


def parse_json(text: str) -> Any:
    def not_a_number(name: str) -> NoReturn:
        raise ValueError(f"{name} is not a JSON number")

    try:
        return json.loads(text, parse_constant=not_a_number)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise InvalidRequest(f"the schema is not valid JSON: {error}") from None


def _too_deep() -> InvalidRequest:
    return InvalidRequest(f"the schema is nested too deeply; the limit is a depth of {MAX_DEPTH}")


def _check_json(value: Any, depth: int) -> None:
    if depth > _MAX_JSON_DEPTH:
        raise _too_deep()
    if isinstance(value, str) and not value.isascii():
        _check_unicode(value, "the schema's text")
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_json(item, depth + 1)


def _check_unicode(text: str, name: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidRequest(f"{name} {shown(ascii(text))} is not valid Unicode") from None


def _check_node(node: Schema, where: str, depth: int) -> None:
    if isinstance(node, bool):
        return
    if not isinstance(node, dict):
        hint = "; for a tuple use `prefixItems`" * where.endswith("/items")
        raise refusal(where, f'{shown(json.dumps(node))} is not a schema, such as {{"type": "string"}}{hint}')
    if depth > MAX_DEPTH:
        raise _too_deep()
    _check_keywords(node, where)
    _check_sizes(node, where)
    for keyword, child, place in children(node, where):
        _check_node(child, place, depth + (keyword in _NESTING))


def _check_keywords(node: dict[str, Any], where: str) -> None:
    refused = rules(node) - _ENFORCED | node.keys() & ({"x-guidance"} if where == "#" else {"x-guidance", "$id"})
    for keyword in sorted(refused):
        if keyword not in _HARMLESS or node[keyword] != _HARMLESS[keyword]:
            instead = _INSTEAD.get(keyword, "remove it, or if it is a field, put it under `properties`")
            raise refusal(where, f"the keyword `{shown(keyword)}` cannot be enforced; {instead}")
    if node.get(GROUND, "box") not in ("box", "point"):
        raise refusal(where, f'`{GROUND}` must be "box" or "point"')
    step = node.get("multipleOf")
    if isinstance(step, float) and not (step * 256).is_integer():
        problem = f"`multipleOf` {step} cannot be enforced, because binary floats do not hold its multiples exactly"
        raise refusal(where, f"{problem}; use an integer of a smaller unit")


def _check_sizes(node: dict[str, Any], where: str) -> None:
    for keyword, limit in (("properties", MAX_PROPERTIES), ("required", MAX_PROPERTIES), ("enum", MAX_OPTIONS)):
        if isinstance(node.get(keyword), dict | list) and len(node[keyword]) > limit:
            raise refusal(where, f"`{keyword}` has {len(node[keyword]):,} entries; the limit is {limit:,}")
    for keyword in node.keys() & {*BOUNDS, *_COUNTS, "multipleOf", "const", "enum"}:
        if _holds_huge_number(node[keyword]):
            raise refusal(where, f"`{keyword}` has a number past the limit of ±2^53")
    if isinstance(node.get("pattern"), str):
        _check_regex(node["pattern"], f"the schema at {shown(where)}: `pattern`")


def _holds_huge_number(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_huge_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float) and abs(value) > MAX_NUMBER


def _check_regex(pattern: str, name: str) -> None:
    _check_unicode(pattern, name)
    if (size := len(pattern.encode())) > MAX_REGEX_BYTES:
        raise InvalidRequest(f"{name} is {size:,} bytes; the limit is {MAX_REGEX_BYTES:,}")
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InvalidRequest(f"{name} {shown(repr(pattern))} is not a regular expression: {error}") from None


def _check_references(root: Schema) -> None:
    """Also counts the alternatives for each value, which a few references can multiply beyond measure."""
    places = {id(node): where for node, where in walk(root)}
    counts: dict[int, int] = {}

    def target(node: dict[str, Any]) -> Schema:
        reference, where = node["$ref"], places[id(node)]
        if not isinstance(reference, str) or reference.partition("/")[0] != "#":
            raise refusal(where, f"`$ref` {shown(repr(reference))} must point into this schema, as #/$defs/Name does")
        found = resolve(root, reference)
        if not isinstance(found, bool) and id(found) not in places:
            raise refusal(where, f"`$ref` {shown(repr(reference))} points to no schema")
        return found

    def count(node: Schema, hops: int) -> int:
        if not isinstance(node, dict):
            return 1
        if id(node) not in counts:
            where = places[id(node)]
            if hops > 2 * MAX_DEPTH:
                raise refusal(where, f"`$ref` or a union leads back to itself, or past the depth limit of {MAX_DEPTH}")
            parts = [child for keyword, child, _ in children(node, where) if keyword in COMBINERS]
            parts += [target(node)] if "$ref" in node else []
            counts[id(node)] = sum(count(part, hops + 1) for part in parts) or 1
            if counts[id(node)] > MAX_OPTIONS:
                raise refusal(where, f"`anyOf`, `oneOf` or `allOf` has more parts than the limit of {MAX_OPTIONS:,}")
        return counts[id(node)]

    for node, _ in walk(root):
        count(node, 0)
