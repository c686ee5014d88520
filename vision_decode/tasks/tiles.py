"""Overlapping parts of an image, which of them are worth a look, and one list of boxes from what they show."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vision_decode.geometry.boxes import Rectangle, areas, iou, shared_area
from vision_decode.requests import MAX_TILES
from vision_decode.results import Box

_OVERLAP = 0.25  # of a tile's side
_SAME_OBJECT_IOU = 0.5
_EDGE = 0.015  # of a tile: a box this near its inner edge is taken as cut by it
_LOOSENESS = 0.1  # of a box: it may stop this far short of the edge that cuts its object
_SHARP_SIZE = 0.1  # of a view: a smaller object is seen less well in it
_LEAST_PIECE = 0.2  # the score of a piece that is worth joining to others
_WHOLE_WEIGHT = 1.5  # of the whole image, which shows what surrounds an object
_PIECES_WEIGHT = 2  # of an object that was joined, which two tiles at least have seen
_AGREEING_IOU = 0.5  # of two pieces, within what both their tiles show
LARGE_IMAGE = 4  # times the pixels of a first look
_AUTO_TILES = 12  # about so many cover a large image
CLOSER_LOOKS = 3  # at most. A large image that gives a reason for more gets every tile that a small box touches
# For an image, and for a large one, in shares of its area: a closer look's window, and a box that is a reason for one.
_WINDOW, _SMALL = (0.25, 0.125), (0.01, 0.02)
_LONGEST_WINDOW = 1.5  # times its shorter side
_PANORAMA = 2.5  # times as long as it is wide. One look squeezes its objects too thin to give hints
_PLACES = 17  # for a window, along each side
_LEAST_HINT = 0.05  # the score of a small box that counts at all
_REASON = 0.1  # the sum of the hints in a window


def windows_of(width: int, height: int, tiles: int) -> list[Rectangle]:
    """`tiles` along the longer side, and as many along the other as keep them nearly square."""

    def spans(side: int) -> list[tuple[float, float]]:
        count = max(1, math.floor(tiles * side / max(width, height) + 0.5))
        size = 1 / (count - (count - 1) * _OVERLAP)
        starts = [index * size * (1 - _OVERLAP) for index in range(count)]
        return [(start, start + size if start < starts[-1] else 1.0) for start in starts]

    return [(x0, y0, x1, y1) for (y0, y1), (x0, x1) in itertools.product(spans(height), spans(width))]


def auto_tiles(width: int, height: int) -> int:
    """As `windows_of` takes it, for a large image."""
    return min(round(math.sqrt(_AUTO_TILES * max(width, height) / min(width, height))), MAX_TILES)


def closer_looks(width: int, height: int, side: int, first_look: Sequence[Box]) -> list[Rectangle]:
    """Windows round the small boxes of a look of `side` pixels squared. It misses most small objects, but not all."""
    large = width * height > LARGE_IMAGE * side**2
    if large and max(width, height) > _PANORAMA * min(width, height):
        return windows_of(width, height, auto_tiles(width, height))
    corners, scores = np.reshape([box.corners for box in first_look], (-1, 4)), np.array([b.score for b in first_look])
    # A sure box has little to gain itself, but may have neighbours.
    hints = np.minimum(scores, 1 + _REASON - scores) * (scores >= _LEAST_HINT) * (areas(corners) < _SMALL[large])
    shape = np.clip(width / height, 1 / _LONGEST_WINDOW, _LONGEST_WINDOW) * height / width
    size = np.sqrt(_WINDOW[large] * np.array([shape, 1 / shape])).clip(1 / MAX_TILES, 1)
    places = np.array([*itertools.product(np.linspace(0, 1, _PLACES), repeat=2)])
    windows = np.hstack([places * (1 - size), 1 - (1 - places) * (1 - size)])
    held = _holds(_inner(windows)[:, None], corners)
    off_centre = np.abs(corners[:, :2] + corners[:, 2:] - (windows[:, :2] + windows[:, 2:])[:, None]).max(-1)
    merits, chosen = held * (1 - off_centre / 10), list[Rectangle]()
    small = corners[hints > 0]
    while held[best := (merits @ hints).argmax()] @ hints >= _REASON:
        if len(chosen) == CLOSER_LOOKS:
            return _tiles_touching(small, width, height) if large else chosen
        chosen.append(tuple(windows[best].tolist()))
        hints *= ~held[best]
    return chosen


def _tiles_touching(corners: NDArray[Any], width: int, height: int) -> list[Rectangle]:
    tiles = windows_of(width, height, auto_tiles(width, height))
    return [tile for tile in tiles if shared_area(corners, np.array(tile)).any()]


def merge(views: Mapping[Rectangle, Sequence[Box]]) -> list[Box]:
    """`views` has each window's boxes, in fractions of that window. The result is best first.

    An object's score is the mean over the views that hold it whole, each weighted by how large it
    appears there, so what one view imagines and the others do not see scores low. What was joined
    from the pieces that tiles cut off counts as one more view.
    """
    rows = [(index, box.score, *box.corners) for index, boxes in enumerate(views.values()) for box in boxes]
    if not rows:
        return []
    label = next(box.label for boxes in views.values() for box in boxes)
    table, windows = np.array(rows), np.array(list(views))
    origins = np.tile(windows[:, :2], 2)
    view = table[:, 0].astype(int)
    table[:, 2:] = origins[view] + table[:, 2:] * (np.tile(windows[:, 2:], 2) - origins)[view]
    inner = _inner(windows)
    whole = _holds(inner[view], table[:, 2:])
    table = np.vstack([table[whole], *_joined(table[~whole & (table[:, 1] >= _LEAST_PIECE)], windows, inner)])
    view, scores, corners = table[:, 0].astype(int), table[:, 1], table[:, 2:]

    merged, left, shown = [], np.ones(len(table), dtype=bool), areas(windows)
    for first in np.argsort(-scores, kind="stable"):
        if not left[first]:
            continue
        same = iou(corners[first], corners) >= _SAME_OBJECT_IOU
        same[first] = True  # even with no area
        members = np.flatnonzero(left & same)
        left[members] = False
        beliefs = np.zeros(len(windows) + 1)
        np.maximum.at(beliefs, view[members], scores[members])
        holders = _holds(inner, corners[first])
        witnesses = np.append(holders, False) | (beliefs > 0)
        sharpness = np.minimum(areas(corners[first]) / shown / _SHARP_SIZE**2, 1)
        weights = witnesses * np.append(sharpness * np.where(shown < 1, 1, _WHOLE_WEIGHT), _PIECES_WEIGHT) + 1e-12
        say = (weights / np.append(shown, 1))[view[members]] * scores[members] ** 2 + 1e-30  # a closer box is tighter
        mean = np.average(corners[members], axis=0, weights=say).clip(0, 1)
        merged.append(Box(label, float(np.average(beliefs, weights=weights)), *mean.tolist()))
    return sorted(merged, key=lambda box: -box.score)


def _inner(windows: NDArray[Any]) -> NDArray[Any]:
    """Less a margin at each edge that may cut an object. The image's own edges cut none."""
    margins = _EDGE * (windows[:, 2:] - windows[:, :2])
    low = np.where(windows[:, :2] > 0, windows[:, :2] + margins, -np.inf)
    return np.hstack([low, np.where(windows[:, 2:] < 1, windows[:, 2:] - margins, np.inf)])


def _holds(inner: NDArray[Any], corners: NDArray[Any], looseness: float = _LOOSENESS) -> NDArray[np.bool_]:
    slack = looseness * (corners[..., 2:] - corners[..., :2])
    return np.asarray(
        ((corners[..., :2] - slack >= inner[..., :2]) & (corners[..., 2:] + slack <= inner[..., 2:])).all(-1)
    )


def _joined(pieces: NDArray[Any], windows: NDArray[Any], inner: NDArray[Any]) -> list[list[float]]:
    """Rows like those of `pieces`, for the objects whose every end was seen, in a view after the last."""
    view, scores, corners = pieces[:, 0].astype(int), pieces[:, 1], pieces[:, 2:]
    rows = []
    for group in _stitched(corners, scores, windows[view]):
        bounds = _bounds(corners[group])
        if _holds(_bounds(inner[view[group]]), bounds, _LOOSENESS / len(group)):
            rows.append([len(windows), scores[group].mean(), *bounds])
    return rows


def _bounds(boxes: NDArray[Any]) -> NDArray[Any]:
    return np.hstack([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def _stitched(corners: NDArray[Any], scores: NDArray[Any], windows: NDArray[Any]) -> list[NDArray[np.intp]]:
    """The pieces of each object that no tile holds whole, one from a tile. `windows` has each piece's tile."""
    free, groups = np.ones(len(corners), dtype=bool), []
    for first in np.argsort(-scores, kind="stable").tolist():
        if not free[first]:
            continue
        free[first], group = False, [first]
        open_tiles = (windows != windows[first]).any(1)
        for piece in group:  # which grows
            mine, theirs = _within(corners[piece], windows), _within(corners, windows[piece])
            fits = iou(mine, theirs) * (areas(mine) > 0)
            while (merits := scores * (fits >= _AGREEING_IOU) * free * open_tiles).any():
                best = int(merits.argmax())
                group.append(best)
                free[best] = False
                open_tiles &= (windows != windows[best]).any(1)
        if len(group) > 1:
            groups.append(np.array(group))
    return groups


def _within(corners: NDArray[Any], windows: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(corners.clip(windows[..., [0, 1, 0, 1]], windows[..., [2, 3, 2, 3]]))
