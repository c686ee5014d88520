"""The fields of a record that are put to the model as questions of their own.

Asked for JSON, a small model writes `true`, the first option or the field's description,
whatever the image shows. Asked one plain question, it looks. So these are answered first, and
then forced into the record.
"""

import copy
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from vision_decode.schemas.choices import listed_values, spellings_of
from vision_decode.schemas.instructions import BRIEFLY, MAX_LISTED_OPTIONS, note_on, question_about
from vision_decode.schemas.tree import Schema, rules, types, unwrap, words_of
from vision_decode.schemas.validation import Judge

_MAX_QUESTIONS = 32
_MAX_FIELDS = 512  # looked at; references can multiply them
_MAX_DEPTH = 4
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties"}
_PLAIN_STRING = {"type", "minLength", "maxLength"}
_COUNT = re.compile(r"^(?:number of|num|n|count of|how many) (.+)$|^(.+) count$", re.IGNORECASE)

Path = tuple[str, ...]


@dataclass(frozen=True)
class Question:
    path: Path
    text: str
    schema: Schema
    kind: Literal["choice", "integer", "string"]
    options: list[Any] = field(default_factory=list)


def questions_of(root: Schema, judge: Judge) -> list[Question]:
    fields = itertools.islice(_fields(root, root, ()), _MAX_FIELDS)
    return list(itertools.islice(filter(None, (_question(root, *f, judge) for f in fields)), _MAX_QUESTIONS))


def assembled(root: Schema, answers: dict[Path, Any]) -> dict[str, Any] | None:
    """The whole record, if the answers leave nothing of it to write."""

    def value_at(node: Schema, path: Path) -> Any:
        if path in answers:
            return answers[path]
        owner = unwrap(root, node)[-1]
        if (
            not any(known[: len(path)] == path for known in answers)
            or owner.get("additionalProperties", False) is not False
        ):
            raise LookupError
        return {name: value_at(child, (*path, name)) for name, child in owner["properties"].items()}

    try:
        return copy.deepcopy(dict(value_at(root, ())))
    except LookupError:
        return None


def pinned(written: Schema, answers: dict[Path, Any]) -> dict[str, Any]:
    """The written schema, with each answer as its field's only value."""

    def pin(node: Schema, path: Path, value: Any) -> dict[str, Any]:
        if not path:
            return {"const": value}
        core, name = unwrap(written, node)[-1], path[0]
        properties = {**core["properties"], name: pin(core["properties"][name], path[1:], value)}
        return {**core, "properties": properties, "required": list(dict.fromkeys([*core["required"], name]))}

    top = {"$ref": written["$ref"]}
    for path, value in answers.items():
        top = pin(top, path, value)
    return {**top, "$defs": written["$defs"]}


def _fields(root: Schema, node: Schema, path: Path) -> Iterator[tuple[Path, Schema]]:
    """Only fields that occur once, and that no other part of the schema has a say in."""
    owner = unwrap(root, node)[-1]
    if rules(owner) - _PLAIN_OBJECT or types(owner) not in ([], ["object"]) or len(path) >= _MAX_DEPTH:
        return
    for name, child in owner.get("properties", {}).items():
        yield (*path, name), child
        if name in owner.get("required", ()):
            yield from _fields(root, child, (*path, name))


def _question(root: Schema, path: Path, node: Schema, judge: Judge) -> Question | None:
    chain, listed = unwrap(root, node), listed_values(root, node)
    note = note_on(chain[:1], path[-1])
    subject = note or " ".join(map(words_of, path))
    if listed is not None:
        options = [option for option in listed if len(listed) <= MAX_LISTED_OPTIONS and judge.accepts(option, node)]
        if len(options) < 2:
            return None
        words = [group[0] for group in spellings_of(options)]
        return Question(path, question_about(subject, words), node, "choice", options)
    if types(chain[-1]) == ["integer"]:
        return Question(path, _number_question(subject), node, "integer")
    if types(chain[-1]) == ["string"] and rules(chain[-1]) <= _PLAIN_STRING:
        return Question(path, _string_question(path, note), node, "string")
    return None


def _number_question(subject: str) -> str:
    if count := _COUNT.match(subject.rstrip(".?")):
        rest = "" if subject.lower().startswith("how") else " are in this image"
        return f"How many {count[1] or count[2]}{rest}? Answer with a number, 0 if none."
    asked = subject if subject.endswith("?") else f"What is the {subject.rstrip('.')} in this image?"
    return f"{asked}{BRIEFLY}"


def _string_question(place: Path, note: str) -> str:
    if note.endswith("?"):
        return note + BRIEFLY
    return f"What is the {' '.join(map(words_of, place))}{f' ({note})' * bool(note)} in this image?{BRIEFLY}"
