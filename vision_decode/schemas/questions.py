"""The fields of a record that are put to the model as questions of their own.

Asked for JSON, a small model writes `true` and the first option whatever the image shows. Asked
one plain question, it looks. So these are answered first, and then forced into the record.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vision_decode.schemas.choices import listed_values, spellings_of
from vision_decode.schemas.instructions import MAX_LISTED_OPTIONS, note_on, question_about
from vision_decode.schemas.tree import GROUND, Schema, rules, types, unwrap, words_of
from vision_decode.schemas.validation import Judge

_MAX_QUESTIONS = 32
_MAX_DEPTH = 4
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties"}
_COUNT = re.compile(r"^(?:number of|num|n|count of|how many) (.+)$|^(.+) count$", re.IGNORECASE)

Path = tuple[str, ...]


@dataclass(frozen=True)
class Question:
    path: Path
    text: str
    schema: Schema
    options: list[Any] | None  # None for a whole number


def questions_of(root: Schema, judge: Judge) -> list[Question]:
    return list(itertools.islice(_questions(root, root, (), judge), _MAX_QUESTIONS))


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


def _questions(root: Schema, node: Schema, path: Path, judge: Judge) -> Iterator[Question]:
    """Only fields that occur once, and that no other part of the schema has a say in."""
    owner = unwrap(root, node)[-1]
    if rules(owner) - _PLAIN_OBJECT or types(owner) not in ([], ["object"]) or len(path) >= _MAX_DEPTH:
        return
    for name, child in owner.get("properties", {}).items():
        chain, place = unwrap(root, child), (*path, name)
        subject = note_on(chain[:1], name) or " ".join(map(words_of, place))
        listed = listed_values(root, child)
        if listed is not None and len(listed) <= MAX_LISTED_OPTIONS:
            options = [option for option in listed if judge.accepts(option, child)]
            if len(options) > 1:
                words = [group[0] for group in spellings_of(options)]
                yield Question(place, question_about(subject, words), child, options)
        elif listed is None and types(chain[-1]) == ["integer"]:
            yield Question(place, _number_question(subject), child, None)
        elif name in owner.get("required", ()) and GROUND not in chain[-1]:
            yield from _questions(root, child, place, judge)


def _number_question(subject: str) -> str:
    if count := _COUNT.match(subject.rstrip(".?")):
        subject = f"How many {count[1] or count[2]}" + ("?" if subject.lower().startswith("how") else " are there?")
    asked = subject if subject.endswith("?") else f"What is the {subject.rstrip('.')} in this image?"
    return f"{asked}\nGive a very brief answer."
