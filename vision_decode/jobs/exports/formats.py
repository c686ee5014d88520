"""The formats that a job can be exported in. Kept apart so that `--help` need not load their writers."""

from vision_decode.errors import InvalidRequest

# The tasks whose results each can hold.
FORMATS = {
    "coco": ("detect",),
    "yolo": ("detect",),
    "label-studio": ("detect", "point"),
    "csv": ("detect", "point", "extract"),
    "gallery": ("detect", "point", "extract"),
}


def check_formats(formats: list[str], task: str) -> None:
    for name in formats:
        if task not in FORMATS[name]:
            fitting = ", ".join(other for other, tasks in FORMATS.items() if task in tasks)
            raise InvalidRequest(f"--format {name} cannot hold the results of {task}; use one of {fitting}")
