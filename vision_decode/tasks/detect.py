"""`detect` and `point`: from phrases to the objects that the finder sees, in the whole image or in its tiles.

Other tasks find their objects through `locate`. To search with another finder, give it a `Context` that has that one.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, cast

from torch import Tensor

from vision_decode.constraints.region import RegionConstraint, Selection, repeats
from vision_decode.constraints.written_regions import WrittenRegions
from vision_decode.engine.sequence import Spec
from vision_decode.errors import InvalidRequest
from vision_decode.geometry.boxes import WHOLE, Rectangle
from vision_decode.geometry.limits import Limits
from vision_decode.language.rivals import without_rivals
from vision_decode.models.roles import Finder, PassFinder, TokenFinder
from vision_decode.plans.from_phrase import targets_of
from vision_decode.plans.steps import Target
from vision_decode.requests import MAX_OBJECTS, MAX_PHRASES, Locate, Segmentation
from vision_decode.results import Box, Detections, Finish, Point, Points
from vision_decode.tasks.asking import lexicon_of
from vision_decode.tasks.describe import Described
from vision_decode.tasks.rounds import Context, Steps, gathered, together
from vision_decode.tasks.segment import points_on
from vision_decode.tasks.tiles import CLOSER_LOOKS, closer_looks, merge, windows_of
from vision_decode.tasks.views import VIEWS_AT_ONCE, View
from vision_decode.tokens import BINS

_AROUND_A_POINT = 0.05  # a point that has no box competes as one that reaches this far
_LOW_SCORE = 0.05  # a weak sighting still counts towards an object that another view saw
_CANDIDATES = 100  # of a name, for a description to pick among
_SEARCHES_AT_ONCE = 256


def find_objects(task: Locate, context: Context) -> Steps[Detections | Points]:
    """What `locate` finds, less rival labels, with points on their objects. It emits only what the result will hold."""
    finder, contested = context.finder.info, bool(task.rivals) or (task.exclusive and len(task.phrases) > 1)
    from_boxes = not task.sized and (finder.points_from_masks or (contested and not finder.spells))
    if not (contested or from_boxes):
        return (yield from locate(task, context))
    result = yield from locate(dataclasses.replace(task, sized=task.sized or from_boxes), context.quiet)
    found: list[Any] = result.objects if isinstance(result, Detections) else result.points
    if contested:
        labels, scores = [item.label for item in found], [item.score for item in found]
        kept = without_rivals(labels, scores, [*map(_extent, found)], task.rivals, task.exclusive)
        found = [found[index] for index in kept]
    if from_boxes:
        found = yield from points_on(found, Limits(task.roi), task.tiles, context)
        found = _distinct(found) if task.distinct else found
    for item in found:
        context.emit(item)
    return (Detections if task.sized else Points)(found, result.finish, result.width, result.height)


def boxes_to_segment(task: Segmentation, context: Context) -> Steps[Detections]:
    if not task.phrases:
        return Detections([], "stop", context.width, context.height)
    asked = Locate(**{each.name: getattr(task, each.name) for each in dataclasses.fields(Locate)})
    return cast(Detections, (yield from find_objects(asked, context.quiet)))


def _extent(item: Box | Point) -> Rectangle:
    if isinstance(item, Box):
        return item.corners
    return item.x - _AROUND_A_POINT, item.y - _AROUND_A_POINT, item.x + _AROUND_A_POINT, item.y + _AROUND_A_POINT


def _distinct(points: list[Point]) -> list[Point]:
    """Two boxes of one object lead to the same point."""
    by_label: dict[str, list[Point]] = {}
    for point in points:
        if not repeats(point, earlier := by_label.setdefault(point.label, [])):
            earlier.append(point)
    return [point for kept in by_label.values() for point in kept]


def locate(task: Locate, context: Context) -> Steps[Detections | Points]:
    limits, tiles = checked_limits(task), _tiles_of(task, context)
    phrases = {phrase: targets_of(phrase, context.abilities, tiled=tiles > 1) for phrase in task.phrases}
    plain = all(found == (Target(phrase),) for phrase, found in phrases.items())
    if plain and tiles == 1:  # each object is sent as soon as it is spelled
        (searches,) = yield from search_windows([WHOLE], task, limits, context)
        cut_short = False
    else:
        described = Described(phrases, context)
        sighted = yield from search_tiles(_wider(task, described.names, plain, context), limits, context)
        yield from described.judge(sighted, limits, tiles)
        judged = dataclasses.replace(task, distinct=False)  # limits and repeats are dealt with
        searches = [_selection(judged, Limits(), context).take(described.boxes_of(phrase)) for phrase in phrases]
        cut_short = described.cut_short
    found = [item for each in searches for item in each.found]
    finish: Finish = "limit" if cut_short or any(each.finish == "limit" for each in searches) else "stop"
    return (Detections if task.sized else Points)(found, finish, context.width, context.height)


def checked_limits(task: Locate) -> Limits:
    limits = Limits(task.roi, task.min_size, task.max_size)
    if not limits.columns.any():
        raise InvalidRequest("roi encloses no area: it must be at least 1/1024 of the image wide and high")
    return limits


def _tiles_of(task: Locate, context: Context) -> int:
    """Along the longer side. Under `auto` it is 2 wherever there may be a closer look."""
    finder = context.finder.info
    if task.tiles != "auto":
        return task.tiles
    if context.live or finder.closer is None or context.lessons.keys() >= set(task.phrases):
        return 1
    return 2 if context.width * context.height > finder.closer_above else 1


def _wider(task: Locate, names: tuple[str, ...], plain: bool, context: Context) -> Locate:
    """Limits and descriptions speak of the whole image, so they come after this search, which must not be used up."""
    if len(names) > MAX_PHRASES:
        raise InvalidRequest(f"the phrases name {len(names)} things in all; a request takes {MAX_PHRASES}")
    limited = any((task.roi, task.min_size, task.max_size))
    most = MAX_OBJECTS if limited else min(max(2 * task.max_objects, 0 if plain else _CANDIDATES), MAX_OBJECTS)
    low = min(threshold_of(task, context), _LOW_SCORE)
    return Locate(names, max_objects=most, threshold=low, distinct=task.distinct or not plain, tiles=task.tiles)


def _holds_a_centre(window: Rectangle, limits: Limits) -> bool:
    left, top, right, bottom = (round(value * BINS) for value in window)
    return bool(limits.centres[left:right, top:bottom].any())


def search_tiles(task: Locate, limits: Limits, context: Context) -> Steps[dict[str, list[Box]]]:
    """Each phrase's boxes, best first. `limits` only says which tiles are worth a look. It emits nothing."""
    sightings: dict[str, dict[Rectangle, list[Box]]] = {phrase: {} for phrase in task.phrases}
    along = _tiles_of(task, context)

    def look(windows: Sequence[Rectangle], finder: Finder, task: Locate = task) -> Steps[None]:
        windows = [window for window in windows if window == WHOLE or _holds_a_centre(window, limits)]
        count = min(max(1, _SEARCHES_AT_ONCE // len(task.phrases)), VIEWS_AT_ONCE)
        looking = dataclasses.replace(context.quiet, finder=finder)
        for batch in (windows[first : first + count] for first in range(0, len(windows), count)):
            searched = yield from search_windows(batch, task, Limits(), looking)
            for window, selections in zip(batch, searched, strict=True):
                for phrase, selection in zip(task.phrases, selections, strict=True):
                    sightings[phrase][window] = selection.found

    if along > 1 and task.tiles == "auto":
        yield from look([WHOLE], context.finder)
        # A lesson knows its objects at the size that they had in its examples.
        names = tuple(phrase for phrase in task.phrases if phrase not in context.lessons)
        seen = [box for name in names for box in sightings[name][WHOLE] if limits.holds_box(*box.corners)]
        finder = context.finder.info
        side = cast(int, finder.image_side or context.answerer.info.image_side)
        closer = closer_looks(context.width, context.height, side, seen)
        looker = cast(Finder, finder.closer) if finder.spells or len(closer) > CLOSER_LOOKS else context.finder
        yield from look(closer, looker, dataclasses.replace(task, phrases=names, rivals=()))
    else:
        yield from look(
            [WHOLE, *(windows_of(context.width, context.height, along) if along > 1 else [])], context.finder
        )
    return {phrase: merge(views) if len(views) > 1 else views[WHOLE] for phrase, views in sightings.items()}


def search_windows(
    windows: Sequence[Rectangle], task: Locate, limits: Limits, context: Context
) -> Steps[list[list[Selection]]]:
    """As `search_names`, but a phrase that is a lesson's name is found by that lesson."""
    if context.lessons.keys().isdisjoint(task.phrases):
        return (yield from search_names(windows, task, limits, context))
    lessons = list(context.lessons.values())  # all, since each tells the others' objects from its own
    finder = yield from context.lesson_finder(*lessons)
    plain = tuple(phrase for phrase in task.phrases if phrase not in context.lessons)
    helpful = [lesson.name for lesson in lessons if lesson.trust and lesson.name in task.phrases]

    def by_phrase(asked: Sequence[str], search: Steps[list[list[Selection]]]) -> Steps[list[dict[str, Selection]]]:
        return [dict(zip(asked, each, strict=True)) for each in ((yield from search) if asked else [[]] * len(windows))]

    own, by_name = (
        dataclasses.replace(task, phrases=plain or task.phrases, rivals=()),
        name_search(helpful or task.phrases, min(threshold_of(task, context), _LOW_SCORE), task.max_objects),
    )
    searches = (
        by_phrase(plain, search_names(windows, own, limits, context)),
        by_phrase(helpful, search_names(windows, by_name, Limits(), context.quiet)),
    )
    found, named = yield from gathered(together(searches))
    passes = [
        finder.find(picture, lessons, [each[name].found if name in each else [] for name in context.lessons])
        for picture, each in zip(context.pictures(windows, finder.side), named, strict=True)
    ]
    yield passes
    for selections, done in zip(found, passes, strict=True):
        for name, *scored in zip(context.lessons, *done.result, strict=True):
            if name in task.phrases:
                selections[name] = _selection(task, limits, context).take(_ranked(name, *scored))
    return [[selections[phrase] for phrase in task.phrases] for selections in found]


def name_search(names: Sequence[str], threshold: float = _LOW_SCORE, most: int = 0) -> Locate:
    """What a lesson asks of the model's own finder, if its name means something to that."""
    return Locate(tuple(names), max_objects=max(most, Locate.max_objects), threshold=max(threshold, 0.01))


def search_names(
    windows: Sequence[Rectangle], task: Locate, limits: Limits, context: Context
) -> Steps[list[list[Selection]]]:
    """Puts the phrases to the finder as they stand, in one round. The result is by window, in fractions of each."""
    if context.finder.info.spells:
        searches = [[search(phrase, task, limits, context) for phrase in task.phrases] for _ in windows]
        yield [View(window, [spec for spec, _ in each]) for window, each in zip(windows, searches, strict=True)]
        return [[selection for _, selection in each] for each in searches]
    finder = cast(PassFinder, context.finder)
    passes = [finder.find(picture, task.phrases) for picture in context.pictures(windows, finder.info.image_side)]
    yield passes
    return [
        [
            _selection(task, limits, context).take(_ranked(*each))
            for each in zip(task.phrases, *done.result, strict=True)
        ]
        for done in passes
    ]


def search(phrase: str, task: Locate, limits: Limits, context: Context) -> tuple[Spec, Selection]:
    """For a `TokenFinder`."""
    selection, finder = _selection(task, limits, context), cast(TokenFinder, context.finder)
    prompt = finder.region_prompt(phrase, sized=task.sized, limits=limits, threshold=selection.threshold)
    if form := getattr(finder, "writes", None):
        text = WrittenRegions(phrase, selection, form, lexicon_of(context.answerer.vocabulary))
        return Spec(dataclasses.replace(prompt, ids=[*prompt.ids, *text.ids]), text, text.budget), selection
    constraint = RegionConstraint(phrase, selection, stop_below=prompt.stop_below)
    return Spec(prompt, constraint, constraint.budget), selection


def threshold_of(task: Locate, context: Context) -> float:
    return context.finder.info.default_threshold if task.threshold is None else task.threshold


def _selection(task: Locate, limits: Limits, context: Context) -> Selection:
    return Selection(task, limits, threshold_of(task, context), context.emit)


def _ranked(phrase: str, corners: Tensor, scores: Tensor) -> Iterator[Box]:
    ranked = sorted(zip(scores.tolist(), corners.tolist(), strict=True), reverse=True)
    return (Box(phrase, score, *box) for score, box in ranked)
