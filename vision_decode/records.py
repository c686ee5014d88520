"""A result as the line of JSON that `--json` prints and jobs store."""

import dataclasses
from typing import Any

from vision_decode.results import Result


def to_record(image: str, result: Result) -> dict[str, Any]:
    fields = dataclasses.asdict(result)
    size = {name: fields.pop(name) for name in ("width", "height")}
    return {"image": image, **size, **fields}
