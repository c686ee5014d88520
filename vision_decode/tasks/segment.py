"""The mask of the object in each box or under each point: for `segment`, and for a point that lies on its object."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from vision_decode.errors import InvalidRequest
from vision_decode.geometry.boxes import WHOLE, Rectangle
from vision_decode.geometry.limits import Limits
from vision_decode.geometry.masks import Floats, Rle
from vision_decode.geometry.outlines import without_specks
from vision_decode.models.roles import OWN_FINDER
from vision_decode.requests import Segmentation, Tiles
from vision_decode.results import Box, Detections, Point, Segment, Segments
from vision_decode.tasks.rounds import Context, Steps
from vision_decode.tasks.tiles import LARGE_IMAGE, auto_tiles, windows_of
from vision_decode.tasks.views import VIEWS_AT_ONCE

T = TypeVar("T")

MAX_MASK_BYTES = 30 * 2**20  # of one answer, so that it fits in a message
UNNAMED = "object"
_TRUST_IN_MASK = 2 / 3  # the box and the mask's bounds err independently, so a mean of them beats both

_ROUGH_SIDE = 0.06  # of the image: a smaller object is a few cells of the mask model's grid
_COLOUR_SIDE = 512
_OBJECTS_A_ROUND = 32
_MARGIN = 0.1  # of a box's side: how far its object may reach beyond it
_LEAST_PIECE = 0.02  # of a mask's area
_LEAST_HOLE_SHARE, _LEAST_HOLE_CELLS = 0.01, 8  # a hole is filled if it is below both


class Masked(NamedTuple):
    mask: Rle
    quality: float  # the IoU that the model expects of it
    agreement: Floats  # [y, x] over `window`: high where the model is sure of the object, however it reads the prompt
    window: Rectangle

    def belief(self, xs: Floats, ys: Floats) -> Floats:
        """[x, y]: the agreement at these fractions of the image."""
        cells = np.arange(len(self.agreement))

        def weights(values: Floats, start: float, end: float) -> Floats:
            at = ((values - start) / (end - start) * len(cells) - 0.5).clip(0, cells[-1])
            return np.asarray((1 - np.abs(at[:, None] - cells)).clip(0))

        # With `@`, NumPy's BLAS would wake threads that go on spinning, and take a core from the next request.
        columns = np.einsum("xc,rc->xr", weights(xs, *self.window[::2]), self.agreement)
        return np.asarray(np.einsum("xr,yr->xy", columns, weights(ys, *self.window[1::2])))


def segment(task: Segmentation, finding: Steps[Detections], context: Context) -> Steps[Segments]:
    found = yield from finding
    places: Sequence[Sequence[float]] = task.boxes or task.points or [box.corners for box in found.objects]
    limits, spent = Limits(task.roi, task.min_size, task.max_size), 0

    def made(index: int, masked: Masked) -> Segment:
        nonlocal spent
        spent += len(masked.mask.counts)
        if spent > MAX_MASK_BYTES:
            raise InvalidRequest(
                f"the masks of {len(places)} objects on {context.width}×{context.height} pixels take more than "
                f"{MAX_MASK_BYTES >> 20} MiB. Ask for fewer objects, or resize the image."
            )
        if task.phrases:
            return tightened(found.objects[index], masked.mask, limits)
        left, top, right, bottom = masked.mask.bounds or (*places[index][:2], *places[index][-2:])
        return Segment(UNNAMED, masked.quality if masked.mask.area else 0.0, left, top, right, bottom, masked.mask)

    segments = yield from masks_of(places, task.tiles, context, made)
    return Segments(segments, found.finish, context.width, context.height)


def tightened(box: Box, mask: Rle, limits: Limits) -> Segment:
    pairs = zip(box.corners, mask.bounds or box.corners, strict=True)
    left, top, right, bottom = (ours + _TRUST_IN_MASK * (theirs - ours) for ours, theirs in pairs)
    corners = (left, top, right, bottom) if limits.holds_box(left, top, right, bottom) else box.corners
    return Segment(box.label, box.score, *corners, mask)


def points_on(boxes: Sequence[Box], limits: Limits, tiles: Tiles, context: Context) -> Steps[list[Point]]:
    """One for each box: the surest pixel well inside its mask and within `limits`, or failing that the box's centre.

    A centre may be a doughnut's hole, or the air in a banana's curve.
    """

    def point(index: int, masked: Masked | None = None) -> Point:
        box = boxes[index]
        centre = (box.x_min + box.x_max) / 2, (box.y_min + box.y_max) / 2
        inner = masked.mask.inner_point(masked.belief, limits.inside) if masked else None
        return Point(box.label, box.score, *(inner or centre))

    tiles = 1 if tiles == "auto" else tiles  # a rough mask is enough to place a point
    if not context.finder.info.points_from_masks:
        return [point(index) for index in range(len(boxes))]
    if boxes and context.live and context.finder.info.name != OWN_FINDER:  # a mask would take longer than the finder
        from vision_decode.geometry.patches import place_by_colour  # OpenCV is slow to import

        pixels = np.asarray(context.pictures([WHOLE], _COLOUR_SIDE * tiles)[0])
        return [Point(box.label, box.score, *place_by_colour(box.corners, pixels, limits)) for box in boxes]
    return (yield from masks_of([box.corners for box in boxes], tiles, context, point))


def masks_of(
    places: Sequence[Sequence[float]], tiles: Tiles, context: Context, use: Callable[[int, Masked], T]
) -> Steps[list[T]]:
    """`places` are all boxes or all points. `use` takes each one's index and mask, and gives what to keep of it."""
    if not places:
        return []
    loading = context.segmenter.load()
    if not loading.done():
        yield [loading]
    segmenter, kept = loading.result(), {}
    size, largest = (context.width, context.height), _ROUGH_SIDE if tiles == "auto" else 1.0
    if tiles == "auto":
        large = len(places[0]) == 4 and math.prod(size) >= LARGE_IMAGE * segmenter.side**2
        tiles = auto_tiles(*size) if large and not context.live else 1
    groups = _by_window(places, windows_of(*size, tiles) if tiles > 1 else [], largest)
    for windows in _batches(list(groups), VIEWS_AT_ONCE):
        for window, picture in zip(windows, map(segmenter.see, context.pictures(windows, segmenter.side)), strict=True):
            for indices in _batches(groups[window], _OBJECTS_A_ROUND):
                prompts = [_within(window, places[index]) for index in indices]
                yield [work := picture.masks(prompts)]
                for index, prompt, logits, quality, agreed in zip(indices, prompts, *work.result, strict=True):
                    mask = mask_of(logits.numpy(), prompt, window, context.width, context.height)
                    kept[index] = use(index, Masked(mask, float(quality), agreed.numpy(), window))
    return [kept[index] for index in range(len(places))]


def mask_of(logits: Floats, prompt: Sequence[float], window: Rectangle, width: int, height: int) -> Rle:
    """`logits` span `window`, and `prompt` is in fractions of it. The mask keeps near its box, and has no specks."""
    grid = len(logits)
    left, top, right, bottom = _reach(prompt, grid) if len(prompt) == 4 else (0, 0, grid, grid)
    logits = logits[top:bottom, left:right]
    inside = logits > 0
    area = int(inside.sum())
    cleaned = without_specks(inside, _LEAST_PIECE * area, min(_LEAST_HOLE_SHARE * area, _LEAST_HOLE_CELLS))
    start, size = np.array(window[:2]), np.subtract(window[2:], window[:2])
    span = (start + np.array([[left, top], [right, bottom]]) / grid * size) * (width, height)
    return Rle.from_logits(np.where(cleaned == inside, logits, -logits), tuple(span.ravel().tolist()), height, width)


def _reach(box: Sequence[float], grid: int) -> tuple[int, int, int, int]:
    """In cells, with at least one to spare on each side."""
    left, top, right, bottom = (value * grid for value in box)
    across, down = _MARGIN * (right - left) + 1, _MARGIN * (bottom - top) + 1
    low = max(math.floor(left - across), 0), max(math.floor(top - down), 0)
    return *low, min(math.ceil(right + across), grid), min(math.ceil(bottom + down), grid)


def _by_window(
    places: Sequence[Sequence[float]], tiles: Sequence[Rectangle], largest: float
) -> dict[Rectangle, list[int]]:
    """A box with no side over `largest` goes to the tile that leaves it the most room, to be seen in more detail."""
    groups = defaultdict(list)
    for index, place in enumerate(places):
        tile = max(tiles, key=lambda tile: _room(tile, place), default=None)
        fits = tile and _room(tile, place) > _MARGIN and max(place[2] - place[0], place[3] - place[1]) <= largest
        groups[tile if tile and fits else WHOLE].append(index)
    return groups


def _room(tile: Rectangle, box: Sequence[float]) -> float:
    """The least gap between the box and an edge of the tile that cuts the image, in sides of the box."""
    sides = [max(box[axis + 2] - box[axis], 1e-9) for axis in (0, 1)]
    before = [(box[axis] - tile[axis]) / sides[axis] for axis in (0, 1) if tile[axis] > 0]
    after = [(tile[axis + 2] - box[axis + 2]) / sides[axis] for axis in (0, 1) if tile[axis + 2] < 1]
    return min(before + after, default=math.inf)


def _within(window: Rectangle, place: Sequence[float]) -> list[float]:
    return [(value - window[at % 2]) / (window[at % 2 + 2] - window[at % 2]) for at, value in enumerate(place)]


def _batches(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
