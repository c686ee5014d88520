"""The last word on whether a value may be returned."""

import json
from collections.abc import Iterator
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators

from vision_decode.schemas.tree import Schema, refusal, shown

_MATCH_SECONDS = 0.25


def matches(pattern: str, text: str, *, whole: bool) -> bool:
    """`re` could backtrack for minutes while holding the GIL, which would stall every request."""
    try:
        find = regex.fullmatch if whole else regex.search
        return bool(find(pattern, text, concurrent=True, timeout=_MATCH_SECONDS))
    except TimeoutError:
        return False


def _pattern(validator: Any, pattern: str, instance: Any, schema: Schema) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not matches(pattern, instance, whole=False):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


_Validator = validators.extend(Draft202012Validator, {"pattern": _pattern})


def check_well_formed(root: Schema) -> None:
    try:
        Draft202012Validator.check_schema(root)
    except SchemaError as error:
        raise refusal("/".join(["#", *map(str, error.absolute_path)]), shown(error.message)) from None


class Judge:
    def __init__(self, root: Schema) -> None:
        # With `$schema`, a reference to the root would switch to another validator class.
        self._root = {k: v for k, v in root.items() if k not in ("$schema", "$id")} if isinstance(root, dict) else root
        self._validator = _Validator(self._root, format_checker=Draft202012Validator.FORMAT_CHECKER)

    def accepts(self, value: Any, part: Schema = None) -> bool:
        """By the whole schema, or by one part of it."""
        try:
            json.dumps(value, allow_nan=False)  # 1e999 reads as infinity
            return bool((self._validator if part is None else self._validator.evolve(schema=part)).is_valid(value))
        except (RecursionError, ValueError, OverflowError):
            return False
