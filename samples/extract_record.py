"""Turns a photo into a Pydantic record with a box in it: python samples/extract_record.py [IMAGE]"""

import sys
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from vision_decode import Box, Engine


class Subject(BaseModel):
    kind: Literal["cat", "dog", "cup", "car"]
    is_animal: bool
    where: Box = Field(description="{kind}")


if __name__ == "__main__":
    image = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent / "photos" / "cat.jpg"
    with Engine() as vlm:
        print(repr(vlm.extract(image, Subject).value))
