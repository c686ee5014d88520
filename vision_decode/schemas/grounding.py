"""Fields that the region head fills: which they are, and what phrase each one looks for."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from vision_decode.requests import MAX_OBJECTS, MAX_PHRASE_CHARACTERS
from vision_decode.results import Box, Point
from vision_decode.schemas.tree import GROUND, Schema, branches, refusal, rules, types, unwrap, words_of
from vision_decode.schemas.validation import Judge

# Words of a field's name that say nothing about what to look for.
_GENERIC = re.compile(
    r"\b(b?box(es)?|bounding|bounds|where|(location|position|point|region|area|centre|center|coordinate)s?)\b", re.I
)
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_EXTREMES: dict[bool, tuple[Box | Point, ...]] = {
    True: (Box("a", 0.0, 0.0, 0.0, 0.001, 0.001), Box("a" * MAX_PHRASE_CHARACTERS, 1.0, 0.999, 0.999, 1.0, 1.0)),
    False: (Point("a", 0.0, 0.0, 0.0), Point("a" * MAX_PHRASE_CHARACTERS, 1.0, 0.999, 0.999)),
}


@dataclass(frozen=True, eq=False)
class Grounded:
    sized: bool  # a box, not a point
    keys: tuple[str, ...]  # of the box or point, as far as the schema allows them
    phrase: str = ""  # may name siblings, as {name}
    nullable: bool = False
    required: bool = True
    listed: bool = False
    min_items: int = 0
    max_items: int | None = None

    def phrase_in(self, siblings: dict[str, Any]) -> str:
        """Empty if the siblings that it names are all blank."""
        written = {name: siblings.get(name) for name in _PLACEHOLDER.findall(self.phrase)}
        texts = {name: value.strip() if isinstance(value, str) else "" for name, value in written.items()}
        if texts and not any(texts.values()):
            return ""
        phrase = _PLACEHOLDER.sub(lambda match: texts[match[1]], self.phrase)
        return " ".join(phrase.split())[:MAX_PHRASE_CHARACTERS].rstrip()

    def as_json(self, found: Box | Point) -> dict[str, Any]:
        return {key: getattr(found, key) for key in self.keys}


class GroundedReader:
    def __init__(self, root: Schema, judge: Judge) -> None:
        self._root, self._judge = root, judge

    def field(self, node: Schema, where: str, name: str = "", owner: dict[str, Any] | None = None) -> Grounded | None:
        """None unless `node` is a box, a point or a list of one of them, perhaps nullable."""
        chain, nullable = self._without_null(node)
        core = chain[-1]
        shape: dict[str, Any] = {}
        if GROUND not in core and "items" in core and "prefixItems" not in core:
            most = int(core["maxItems"]) if "maxItems" in core else None
            shape = {"listed": True, "min_items": int(core.get("minItems", 0)), "max_items": most}
            others = rules(core) - {"type", "items", "minItems", "maxItems", "uniqueItems"}
            chain += self._without_null(core["items"])[0]
            if GROUND in chain[-1] and (others or "array" not in (types(core) or ["array"])):
                raise refusal(where, f"a list of `{GROUND}` takes only `type: array`, `minItems` and `maxItems`")
        if GROUND not in chain[-1]:
            return None
        sized = chain[-1][GROUND] == "box"
        required = owner is None or name in owner.get("required", ())
        phrase = self._phrase(chain, where, name, owner or {})
        field = Grounded(sized, self._keys(chain[-1], sized), phrase, nullable, required, **shape)
        if field.min_items > min(MAX_OBJECTS, MAX_OBJECTS if field.max_items is None else field.max_items):
            raise refusal(where, f"`minItems` of a grounded list must be at most `maxItems` and {MAX_OBJECTS}")
        if not all(self._judge.accepts(field.as_json(extreme), chain[-1]) for extreme in _EXTREMES[sized]):
            keys = ", ".join(dataclasses.asdict(_EXTREMES[sized][0]))
            problem = f"`{GROUND}` gives an object with any {keys}, which this schema does not allow"
            raise refusal(where, f"{problem}; for a list, put `{GROUND}` under `items`")
        return field

    def _without_null(self, node: Schema) -> tuple[list[dict[str, Any]], bool]:
        chain = unwrap(self._root, node)
        parts = [unwrap(self._root, branch) for branch in branches(chain[-1])]
        others = [part for part in parts if types(part[-1]) != ["null"]]
        if len(others) == 1:
            chain += others[0]
        return chain, len(others) < len(parts) or "null" in types(chain[-1])

    def _keys(self, node: dict[str, Any], sized: bool) -> tuple[str, ...]:
        keys = dataclasses.asdict(_EXTREMES[sized][0])
        closed = node.get("additionalProperties") is False
        return tuple(key for key in keys if not closed or key in node.get("properties", {}))

    def _phrase(self, chain: list[dict[str, Any]], where: str, name: str, owner: dict[str, Any]) -> str:
        siblings = owner.get("properties", {})
        strings = [key for key, node in siblings.items() if key == name or self._is_string(node)]
        described = [node["description"] for node in chain if node.get("description", "").strip()]
        own_words = words_of(name)
        # Pydantic gives each field its own name as a title, and each class too.
        automatic = (own_words, name.lower().replace("_", " "), "box", "point", "")
        titled = [node["title"] for node in chain if node.get("title", "").strip().lower() not in automatic]
        if given := described + titled:
            for sibling in _PLACEHOLDER.findall(given[0]):
                if sibling == name or sibling not in strings:
                    raise refusal(where, f"the phrase names {{{sibling}}}, but no string field beside it has that name")
            return str(given[0])
        if words := " ".join(_GENERIC.sub("", _PLACEHOLDER.sub("", own_words)).split()):
            return words
        if len(strings) > 1:
            return f"{{{strings[strings.index(name) - 1 if strings[0] != name else 1]}}}"
        raise refusal(where, f"nothing says what this `{GROUND}` field should find; give it a `description`")

    def _is_string(self, node: Schema) -> bool:
        core = self._without_null(node)[0][-1]
        values = core.get("enum", [core.get("const")])
        return "string" in types(core) or any(isinstance(value, str) for value in values)
