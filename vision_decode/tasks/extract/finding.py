"""The finder's work for one record: each phrase once, and those that are wanted together in one batch."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from PIL import Image

from vision_decode.engine.sequence import Spec
from vision_decode.geometry.boxes import WHOLE, Rectangle, areas, shared_area
from vision_decode.geometry.limits import Limits
from vision_decode.language import questions
from vision_decode.language.fields import thing_called
from vision_decode.language.nouns import trained_name
from vision_decode.models.answerers.calibration import chance_of, log_odds_of
from vision_decode.plans.from_phrase import targets_of
from vision_decode.requests import MAX_OBJECTS, MAX_PHRASES, Extract, Locate
from vision_decode.results import Box, Detections, Point, Points
from vision_decode.schemas.grounding import Grounded
from vision_decode.tasks.asking import Asker, Focus, once
from vision_decode.tasks.detect import locate
from vision_decode.tasks.extract.values import Found, Leaf, Value
from vision_decode.tasks.rounds import Steps, rewritten
from vision_decode.tasks.segment import points_on
from vision_decode.tasks.views import Original, View

T = TypeVar("T")

MAX_THINGS = 50  # in a list
MAX_VIEWS = 200  # of things, in one request
_AROUND_AN_OWNER = 1.3  # times its longer side: a bag hangs outside its box
_NEARLY_WHOLE = 0.5  # of the image's area: a closer view than this shows no more
_DOUBTFUL = 0.2  # of the threshold: a lower score is no sighting at all
_UNSEEN = 0.05  # of the threshold: what an object that left no trace is taken to score
_OWNED = 0.25  # of a part's box, inside its owner's
_AROUND_A_SIGHTING = 2  # times its longer side: cut close, a small thing is a blur that the model cannot name
_LEAST_SIDE = 0.3  # of that view, of the image's longer side
_PLACE_LEANING = 2  # times the answerer's leaning to no, which is stronger about a small thing in a wide view
_UNTRAINED_RECALL = 0.8  # at best, so finding none of such a name is never certain


@dataclass(frozen=True)
class Sightings:
    sure: list[Any]  # boxes or points, the best first
    weak: list[Any]  # those under the threshold
    no_more: float  # the belief that there is no other


@dataclass(frozen=True)
class _Search:
    window: Rectangle
    sized: bool
    most: int


class Findings:
    def __init__(self, task: Extract, asker: Asker) -> None:
        self._task, self._asker, self._context = task, asker, asker.context.quiet
        self._info = self._context.finder.info
        self._threshold = self._info.default_threshold if task.threshold is None else task.threshold
        self._views_left = MAX_VIEWS
        self._wanted: dict[_Search, list[str]] = {}
        self._found: dict[tuple[_Search, str], list[Any] | None] = {}
        self._sightings: dict[Hashable, Any] = {}

    def find(self, phrase: str, focus: Focus, *, sized: bool = True, most: int = MAX_THINGS) -> Steps[Sightings]:
        """Up to one more than `most`, so that the caller can tell a full list from one that was cut."""
        most = min(max(most, MAX_THINGS) + 1, MAX_OBJECTS)
        sized = sized or focus.box is not None or self._info.points_from_masks  # else it has points of its own
        search = _Search(WHOLE if focus.box is None else self._around_owner(focus.box), sized, most)
        return once(self._sightings, (phrase, search, focus.box), self._sighted(phrase, search, focus))

    def can_seek(self, phrase: str) -> bool:
        """A name that the model gave must not fail the request, as a user's own does."""
        return not self._info.only_names or self._is_trained_on(phrase)

    def _is_trained_on(self, phrase: str) -> bool:
        return all(trained_name(each.name, self._info.names) for each in targets_of(phrase, self._context.abilities))

    def belief_in(self, phrase: str, focus: Focus) -> Steps[float]:
        """That there is one. It is over a half just when `find` has a sure one."""
        seen = yield from self.find(phrase, focus)
        return max(self.belief_at(seen.sure[0].score), 0.501) if seen.sure else min(1 - seen.no_more, 0.499)

    def belief_at(self, score: float) -> float:
        """A score's odds, scaled so that the threshold is even, as it is for a question."""
        odds = score * (1 - self._threshold)
        return odds / (odds + (1 - score) * self._threshold) if odds else float(score >= self._threshold)

    def take_views(self, wanted: int) -> int:
        """As many of them as the request has left."""
        taken = min(wanted, self._views_left)
        self._views_left -= taken
        if taken < wanted:
            self._asker.finish = "limit"
        return taken

    def note_cut(self, found: int, most: int, own_most: int | None) -> None:
        """A list that the schema's own `maxItems` cut is as the caller wanted it."""
        if (found > most or found == MAX_OBJECTS) and most != own_most:
            self._asker.finish = "limit"

    def as_points(self, found: list[Any]) -> Steps[list[Point]]:
        if not (found and isinstance(found[0], Box)):
            return found
        return (yield from points_on(found, Limits(self._task.roi), self._task.tiles, self._context))

    def place(self, field: Grounded, siblings: dict[str, Any], focus: Focus, turn: int = 0) -> Steps[Value]:
        """`turn` gives records of one list that name the same thing a different one each."""

        def leaf(found: Box | Point, label: str) -> Leaf:
            return Leaf(field.as_json(dataclasses.replace(found, label=label)), found.score, "box")

        if field.own and focus.box:
            return leaf(focus.box if field.sized or not focus.point else focus.point, focus.box.label)
        needed = (field.min_items if field.listed else turn + 1) * (field.required and not field.nullable)
        words = field.phrase_in(siblings)
        phrase = thing_called(words, self._info.names).phrase if words and field.siblings else words
        most = min(MAX_OBJECTS, max(field.min_items, MAX_THINGS if field.max_items is None else field.max_items))
        sought = words and (not field.siblings or self.can_seek(phrase))
        seen = (yield from self.find(phrase, focus, sized=field.sized, most=most)) if sought else Sightings([], [], 0)
        found = max(seen.sure, (seen.sure + seen.weak)[:needed], key=len)
        if len(found) < needed:
            return Leaf(None, seen.no_more, "none", missing=True)
        if field.listed:
            self.note_cut(len(found), most, field.max_items)
        found = found[:most] if field.listed else found[turn : turn + 1]
        label = words if field.siblings else field.label
        leaves = [leaf(item, label) for item in (found if field.sized else (yield from self.as_points(found)))]
        if leaves and not field.listed:
            return leaves[0]
        if field.listed and len(leaves) >= max(field.min_items, field.nullable):
            return Found(leaves) or Leaf([], seen.no_more, "none")
        return Leaf(None, seen.no_more, "none")

    def _sighted(self, phrase: str, search: _Search, focus: Focus) -> Steps[Sightings]:
        found = yield from self._batched(search, phrase)
        found = [box for box in found if _owns(focus.box, box, focus.rivals)] if focus.box else found
        # A caller's threshold or lesson is taken at its word, and a part was sought closely already.
        is_open = self._task.threshold is None and focus.box is None and phrase not in self._context.lessons
        name = trained_name(phrase, self._info.names)
        if is_open and name and found and found[0].score < self._threshold and search.sized and self.take_views(1):
            found = [(yield from self._looked_at(found[0], name)), *found[1:]]
        sure = [item for item in found if item.score >= self._threshold]
        weak = found[len(sure) :]
        no_more = 1 - self.belief_at(weak[0].score if weak else self._threshold * _UNSEEN)
        if not self._info.reads_sentences and not self._is_trained_on(phrase):
            no_more *= _UNTRAINED_RECALL
            if not sure and is_open:
                there = yield from self._asker.belief_in(questions.is_there(phrase, "").question, Focus(focus.window))
                no_more *= 1 - there
        return Sightings(sure, weak, no_more)

    def _looked_at(self, box: Box, name: str) -> Steps[Box]:
        """With a higher score if the model sees a `name` around it. A no leaves the doubt: it overlooks much."""
        window = self._square_around(box, _AROUND_A_SIGHTING, _LEAST_SIDE)
        said = yield from self._asker.strictly(questions.is_there(name, "").question, Focus(window))
        said += _PLACE_LEANING * self._asker.calibration.strict_leaning
        return dataclasses.replace(box, score=chance_of(log_odds_of(box.score) + max(said, 0)))

    def _batched(self, search: _Search, phrase: str) -> Steps[list[Any]]:
        if (search, phrase) not in self._found:
            self._found[search, phrase] = None
            self._wanted.setdefault(search, []).append(phrase)
            yield []  # the other fields add theirs
        while (found := self._found[search, phrase]) is None:
            wanted = self._wanted[search]
            phrases, wanted[:] = wanted[:MAX_PHRASES], wanted[MAX_PHRASES:]
            if not phrases:
                yield []
                continue
            items = sorted((yield from self._locate(search, phrases)), key=lambda item: -item.score)
            self._found |= {(search, each): [item for item in items if item.label == each] for each in phrases}
        return found

    def _locate(self, search: _Search, phrases: list[str]) -> Steps[list[Any]]:
        task = Locate(tuple(phrases), search.sized, search.most, self._threshold * _DOUBTFUL, tiles=1)
        if search.window == WHOLE:
            task = dataclasses.replace(task, roi=self._task.roi, tiles=self._task.tiles)
            result = yield from locate(task, self._context)
            if result.finish == "limit" and not self._is_full(result, search):
                self._asker.finish = "limit"  # a description had more candidates than it could look at
            return result.objects if isinstance(result, Detections) else result.points
        part = cast(Original, _Part(self._context.original, search.window))
        boxes = yield from _within(search.window, locate(task, dataclasses.replace(self._context, original=part)))
        assert isinstance(boxes, Detections)
        return [Box(box.label, box.score, *_placed(box.corners, search.window)) for box in boxes.objects]

    def _is_full(self, result: Detections | Points, search: _Search) -> bool:
        found = result.objects if isinstance(result, Detections) else result.points
        return search.most in Counter(item.label for item in found).values()

    def _around_owner(self, box: Box) -> Rectangle:
        window = self._square_around(box, _AROUND_AN_OWNER)
        return WHOLE if areas(np.array(window)) > _NEARLY_WHOLE else window

    def _square_around(self, box: Box, times: float, least: float = 0.0) -> Rectangle:
        """Square where the image allows, so that nothing in it is stretched."""
        size = np.array([self._context.width, self._context.height])
        low, high = np.reshape(box.corners, (2, 2))
        extent = (max(times * ((high - low) * size).max(), least * size.max(), 1) / size).clip(max=1)
        start = ((low + high - extent) / 2).clip(0, 1 - extent)
        left, top, right, bottom = np.concatenate([start, start + extent]).clip(0, 1).tolist()
        return left, top, right, bottom


def _owns(owner: Box, part: Box, rivals: Sequence[Box]) -> bool:
    """A part belongs to the box that holds most of it and, of two that hold it alike, to the nearer."""
    boxes, corners = np.array([box.corners for box in (owner, *rivals)]), np.array(part.corners)
    held = shared_area(boxes, corners) / max(areas(corners), 1e-12)
    offsets = (boxes[:, :2] + boxes[:, 2:] - corners[:2] - corners[2:]) / 2
    return bool(held[0] >= _OWNED and (held - 0.5 * np.hypot(*offsets.T)).argmax() == 0)


class _Part:
    """Stands for the request's image in a plan that is to see only `window` of it."""

    def __init__(self, original: Original, window: Rectangle) -> None:
        self._original, self._window = original, window
        self.width = math.ceil(original.width * (window[2] - window[0]))
        self.height = math.ceil(original.height * (window[3] - window[1]))

    def cut(self, parts: Sequence[tuple[Rectangle, int | None]], use: Callable[[int, Image.Image], T]) -> list[T]:
        return self._original.cut([(_placed(window, self._window), side) for window, side in parts], use)


def _within(window: Rectangle, plan: Steps[T]) -> Steps[T]:
    def moved(part: Any) -> Any:
        if isinstance(part, View):
            return dataclasses.replace(part, window=_placed(part.window, window))
        return View(window, [part]) if isinstance(part, Spec) else part

    return rewritten(plan, lambda work: [[moved(part) for part in work]])


def _placed(corners: Rectangle, window: Rectangle) -> Rectangle:
    """From fractions of `window` to fractions of the image."""
    start, end = np.reshape(window, (2, 2))
    left, top, right, bottom = (start + np.reshape(corners, (2, 2)) * (end - start)).clip(0, 1).ravel().tolist()
    return left, top, right, bottom
