"""A job's results as exports see them: once for each image, above a threshold, under class names."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vision_decode.errors import InvalidRequest
from vision_decode.jobs.description import Job, task_name
from vision_decode.jobs.folder import RESULTS
from vision_decode.jobs.lines import line_at, scan
from vision_decode.jobs.scratch import open_scratch, to_key
from vision_decode.requests import Locate

_SAME_BOX_IOU = 0.7
_SAME_POINT_DISTANCE = 0.005


@dataclass(frozen=True)
class Label:
    class_index: int
    class_name: str
    phrase: str
    score: float
    place: tuple[float, ...]  # a box's corners or a point, as fractions


@dataclass(frozen=True)
class LabelledImage:
    name: str
    width: int
    height: int
    labels: list[Label]
    record: dict[str, Any]


class Labels:
    """Reads the results as they were when it opened, so a job may go on running meanwhile."""

    def __init__(self, job: Job, folder: Path, threshold: float | None) -> None:
        assert job.model
        self.job, self.folder, self.task = job, folder, task_name(job.task)
        self.threshold = job.model.default_threshold if threshold is None else threshold
        self.classes = list(dict.fromkeys(job.classes.values()))
        self.model = Path(job.model.name).name  # a folder's whole path is nobody else's business
        self.notice = f"Model-labelled: made by {self.model} with vision-decode, and not checked by a person."
        self.damaged_lines = 0
        self._class_indices = {phrase: self.classes.index(name) for phrase, name in job.classes.items()}
        with ExitStack() as files:
            try:
                self._file = files.enter_context((folder / RESULTS).open("rb"))
            except OSError as error:
                raise InvalidRequest(f"cannot read {folder / RESULTS}: {error.strerror}") from None
            schema = "CREATE TABLE lines (name BLOB PRIMARY KEY, offset INT) WITHOUT ROWID"
            self._index = files.enter_context(closing(open_scratch(schema)))
            self._index.executemany("REPLACE INTO lines VALUES (?, ?)", self._whole_lines())
            self.count: int = self._index.execute("SELECT count(*) FROM lines").fetchone()[0]
            self._files = files.pop_all()

    def images(self, threshold: float | None = None) -> Iterator[LabelledImage]:
        """Sorted by name."""
        for (offset,) in self._index.execute("SELECT offset FROM lines ORDER BY name"):
            record = json.loads(line_at(self._file, offset))
            yield self._image(record, self.threshold if threshold is None else threshold)

    def close(self) -> None:
        self._files.close()

    def _whole_lines(self) -> Iterator[tuple[bytes, int]]:
        for offset, line, record in scan(self._file):
            if record and self._fits(record):
                yield to_key(record["image"]), offset
            elif line.endswith(b"\n"):  # else the job was writing it, and will again
                self.damaged_lines += 1

    def _fits(self, record: dict[str, Any]) -> bool:
        try:
            self._image(record, 1.0)
        except (KeyError, TypeError, ValueError):
            return False
        return True

    def _image(self, record: dict[str, Any], threshold: float) -> LabelledImage:
        labels: list[Label] = []
        if isinstance(task := self.job.task, Locate):
            field, sides = ("objects", ("x_min", "y_min", "x_max", "y_max")) if task.sized else ("points", ("x", "y"))
            for item in record[field]:
                index, place = self._class_indices[item["label"]], tuple(float(item[side]) for side in sides)
                if item["score"] >= threshold:
                    labels.append(Label(index, self.classes[index], item["label"], item["score"], place))
            if task.distinct and len(self.classes) < len(task.phrases):
                labels = _without_repeats(labels)
        return LabelledImage(record["image"], int(record["width"]), int(record["height"]), labels, record)


def _without_repeats(labels: list[Label]) -> list[Label]:
    """Two phrases of one class often find the same object, which a trainer must see once."""
    kept: list[Label] = []
    for label in sorted(labels, key=lambda label: -label.score):
        rivals = (other for other in kept if other.class_index == label.class_index and other.phrase != label.phrase)
        if not any(_same_place(label.place, other.place) for other in rivals):
            kept.append(label)
    return sorted(kept, key=labels.index)


def _same_place(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    if len(a) == 2:
        return abs(complex(*a) - complex(*b)) < _SAME_POINT_DISTANCE
    shared = _area((*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:])))
    return shared > _SAME_BOX_IOU * (_area(a) + _area(b) - shared)


def _area(box: tuple[float, ...]) -> float:
    return max(0.0, box[2] - box[0]) * max(0.0, box[3] - box[1])
