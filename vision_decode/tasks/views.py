"""Parts of a request's image, cut from its full resolution. That is decoded for each round, and never kept."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast

from PIL import Image, ImageOps

from vision_decode import images
from vision_decode.engine.sequence import Spec, Subject
from vision_decode.geometry.boxes import WHOLE, Rectangle
from vision_decode.images.allowance import Allowance
from vision_decode.images.appearance import shrunk
from vision_decode.models.roles import Answerer, Splitter

T = TypeVar("T")

VIEWS_AT_ONCE = 8  # of one request: each holds its pixels until it is answered
_GREY = (127, 127, 127)


@dataclass(frozen=True)
class View:
    """Sequences about a part of the image, which the model sees as an image of its own."""

    window: Rectangle
    specs: list[Spec]
    padded: bool = False  # on a grey square, which keeps its shape where the model would stretch it
    grid: tuple[int, int] = (1, 1)  # rows and columns of tiles, for text from a `Splitter`
    turns: int = 0  # quarter turns anticlockwise, before it is cut into tiles

    @property
    def framing(self) -> tuple[object, ...]:
        """Equal for views that show the same."""
        return self.window, self.padded, self.grid, self.turns

    @property
    def whole(self) -> bool:
        return self.framing == (WHOLE, False, (1, 1), 0)


@dataclass(frozen=True)
class Opened:
    """What is worth keeping of an image between requests."""

    width: int  # upright
    height: int
    pixels: object  # the whole image as the answerer takes it


class Original:
    def __init__(self, source: images.Source, allowance: Allowance, side: int | None) -> None:
        """`side` is the answerer's, or with none the finder's."""
        self._source, self._allowance, self._side = source, allowance, side
        self.key = images.cache_key(source)
        self.width = self.height = 0
        self.pixels: object = None
        self._small: Image.Image | None = None  # for a finder's pass, until the first round

    def open(self, model: Answerer | None, known: Opened | None, *, for_a_pass: bool) -> Opened:
        """Called first. It raises what is wrong with the image."""
        if known is None:
            with self._allowance.decoded(self._source, self._side) as picture:
                known = Opened(picture.width, picture.height, model and model.pixels(picture.rgb))
                self._small = picture.rgb.copy() if for_a_pass else None  # the allowance closes a large one
        self.width, self.height, self.pixels = known.width, known.height, known.pixels
        return known

    def cut(self, parts: Sequence[tuple[Rectangle, int | None]], use: Callable[[int, Image.Image], T]) -> list[T]:
        """Each part is a window and the side that it needs. `use` takes a part's index and its picture."""
        details, made = [self._detail(*part) for part in parts], dict[int, T]()
        small, self._small = self._small, None
        for detail in dict.fromkeys(details):
            with contextlib.ExitStack() as stack:
                at_hand = small if detail == self._detail(WHOLE, self._side) else None
                image = at_hand or stack.enter_context(self._allowance.decoded(self._source, detail)).rgb
                made |= {n: use(n, _part(image, *parts[n])) for n in range(len(parts)) if details[n] == detail}
        return [made[index] for index in range(len(parts))]

    def subjects(self, views: Sequence[View], model: Answerer) -> list[Subject]:
        parts, length = [view for view in views if not view.whole], model.info.prefix_length
        whole = [spec for view in views if view.whole for spec in view.specs]

        def subject(index: int, picture: Image.Image) -> Subject:
            view = parts[index]
            key = self.key + repr(view.framing).encode()
            picture = picture.rotate(90 * view.turns, expand=True) if view.turns else picture
            picture = _on_square(picture) if view.padded else picture
            if view.grid == (1, 1):
                return Subject(key, model.pixels(picture), view.specs, length)
            pixels, longer = cast(Splitter, model).split(picture, *view.grid)
            return Subject(key, pixels, view.specs, longer)

        cut = self.cut([(view.window, self._side and self._side * max(view.grid)) for view in parts], subject)
        return [Subject(self.key, self.pixels, whole, length), *cut] if whole else cut

    def _detail(self, window: Rectangle, side: int | None) -> int | None:
        """The side to decode the image at, or None for all of it. Few values, so that windows share a decoding."""
        least = max(min(window[2] - window[0], window[3] - window[1]), 1e-3)
        detail = side and side * next(times for times in (1, 2, 3, 4, 8, 1000) if times * least >= 1)
        return detail if detail and 2 * detail <= min(self.width, self.height) else None


def _part(image: Image.Image, window: Rectangle, side: int | None) -> Image.Image:
    left, top, right, bottom = (value * size for value, size in zip(window, image.size * 2, strict=True))
    left, top = min(math.floor(left), image.width - 1), min(math.floor(top), image.height - 1)
    box = left, top, max(math.ceil(right), left + 1), max(math.ceil(bottom), top + 1)
    return shrunk(image.crop(box), side)  # a copy, which outlives the image


def _on_square(picture: Image.Image) -> Image.Image:
    side = min(max(picture.size), 2048)  # a long strip would make a huge square
    return ImageOps.pad(picture, (side, side), color=_GREY)
