"""A JSON array written item by item, so that its size does not matter."""

import json
from collections.abc import Iterable
from typing import IO, Any


def write_array(file: IO[str], items: Iterable[Any]) -> None:
    """`<` is escaped, so that no text can end the element of a page that holds the array."""
    file.write("[")
    for index, item in enumerate(items):
        file.write((",\n" if index else "\n") + json.dumps(item, separators=(",", ":")).replace("<", "\\u003c"))
    file.write("\n]")
