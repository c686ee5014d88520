"""The methods of `Detections` and `Points`: pixels, pictures and supervision.

They add no field, so a result compares, pickles and prints as its plain data. Each imports what it needs.
"""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from vision_decode.errors import InvalidRequest, VisionDecodeError

if TYPE_CHECKING:
    import numpy as np
    import supervision
    from numpy.typing import NDArray
    from PIL.Image import Image

    from vision_decode.backdrops import Backdrop
    from vision_decode.images import ImageInput
    from vision_decode.results import Box, Point

T = TypeVar("T")


class _Drawable:
    __slots__ = ("_backdrop",)  # a slot, which `vars` does not list

    width: int
    height: int

    def draw(self, image: "ImageInput") -> "Image":
        """A copy of the upright image, with everything that was found drawn on it."""
        from vision_decode import drawing, images

        limit = max(images.MAX_PIXELS, self.width * self.height)
        return drawing.draw(images.decode(images.read_source(image), max_pixels=limit).rgb, self._found())

    def _found(self) -> "Sequence[Box | Point]":
        raise NotImplementedError

    def _repr_png_(self) -> bytes:
        from vision_decode import backdrops, drawing

        canvas = backdrops.canvas_of(getattr(self, "_backdrop", None), self.width, self.height)
        drawing.draw(canvas, self._found()).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


class BoxConversions(_Drawable):
    objects: "list[Box]"

    def to_pixels(self) -> "NDArray[np.float64]":
        """A row of x_min, y_min, x_max, y_max for each box."""
        return _scaled([box.corners for box in self.objects], (self.width, self.height) * 2)

    def to_supervision(self, classes: Sequence[str] | None = None) -> "supervision.Detections":
        """A `class_id` is the label's place in `classes`: by default the labels found, which vary between images."""
        import numpy as np

        try:
            import supervision
        except ImportError as error:
            raise VisionDecodeError("to_supervision needs supervision: run `pip install supervision`") from error
        labels = [box.label for box in self.objects]
        given = [classes] if isinstance(classes, str) else classes
        names = list(dict.fromkeys(labels)) if given is None else [name.strip() for name in given]
        if missing := [label for label in labels if label not in names]:
            raise InvalidRequest(f"classes lacks the label {missing[0]!r}; give every phrase that was asked for")
        return supervision.Detections(
            xyxy=self.to_pixels().astype(np.float32),
            confidence=np.array([box.score for box in self.objects], np.float32),
            class_id=np.array([names.index(label) for label in labels], int),
            data={"class_name": np.array(labels, str)},
        )

    def _found(self) -> "Sequence[Box]":
        return self.objects


class PointConversions(_Drawable):
    points: "list[Point]"

    def to_pixels(self) -> "NDArray[np.float64]":
        """A row of x, y for each point."""
        return _scaled([(point.x, point.y) for point in self.points], (self.width, self.height))

    def _found(self) -> "Sequence[Point]":
        return self.points


def with_backdrop(result: T, backdrop: "Backdrop | None") -> T:
    if isinstance(result, _Drawable):
        object.__setattr__(result, "_backdrop", backdrop)
    return result


def _scaled(rows: Sequence[Sequence[float]], sides: Sequence[int]) -> "NDArray[np.float64]":
    import numpy as np

    return np.array(rows, np.float64).reshape(-1, len(sides)) * np.array(sides, np.float64)
