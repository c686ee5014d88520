"""Runs a request's task: each round goes to the loop, and the task resumes on a thread of ours when it is done."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import cast

from vision_decode import images
from vision_decode.device.passes import Pass
from vision_decode.engine.loop import Loop
from vision_decode.engine.sequence import Subject
from vision_decode.engine.turns import Share
from vision_decode.errors import InvalidRequest, VisionDecodeError
from vision_decode.images.allowance import LARGE_PIXELS, Allowance
from vision_decode.models.roles import Answerer, Roles, Segmenter
from vision_decode.recent import Recent
from vision_decode.requests import Chat, Extract, Learn, Locate, Request, Segmentation, Task, name_of
from vision_decode.results import Event, Result
from vision_decode.schemas.checking import check_output
from vision_decode.tasks.detect import boxes_to_segment, find_objects
from vision_decode.tasks.rounds import Context, Steps, about
from vision_decode.tasks.segment import segment
from vision_decode.tasks.text import write
from vision_decode.tasks.views import Opened, Original

_RECENT_IMAGES = 16
_PLANNING = threading.Lock()
_LONG_PLANNING = 0.005  # seconds


class Driver:
    def __init__(self, roles: Roles, loop: Loop, max_pixels: int) -> None:
        self._roles, self._loop, self._allowance = roles, loop, Allowance(max_pixels)
        self._parked: set[Future[Result]] = set()  # the answers that wait for a model to load
        self._planners = ThreadPoolExecutor(4, "vision-decode-plan")
        # Cutting a large image takes long and may wait for memory, which must hold up no other request.
        self._large_planners = ThreadPoolExecutor(2, "vision-decode-plan-large")
        self._recent = Recent[bytes, Opened](_RECENT_IMAGES)

    @property
    def awaiting_model(self) -> int:
        return sum(not answer.done() for answer in list(self._parked))

    def close(self) -> None:
        self._planners.shutdown()
        self._large_planners.shutdown()

    def start(self, request: Request, emit: Callable[[Event], None]) -> Future[Result]:
        """The first round is planned on the caller's thread, which gets its errors."""
        roles = self._roles
        name = "extract" if isinstance(request.task, Learn) and request.task.output else name_of(request.task)
        if name not in roles.tasks:
            raise InvalidRequest(
                f"{roles.name} cannot do {name}, only {', '.join(roles.tasks)}; use the model smolvlm-256m"
            )
        shown = [self._open(images.read_source(image)) for image in request.images]
        original = cast(Original, shown[-1] if shown else None)
        answerer, segmenter = cast(Answerer, roles.answerer), cast(Segmenter, roles.segmenter)
        context = Context(answerer, roles.finder, segmenter, self._loop.room, original, emit, request.urgent, shown)
        lessons = {lesson.name: lesson for lesson in getattr(request.task, "lessons", ()) if lesson.weights}
        context = replace(context, lessons=lessons, load_lesson_finder=roles.lesson_finder)
        rounds = about(context, steps_of(request.task, context))
        large = any(image.width * image.height >= LARGE_PIXELS for image in shown) and not request.urgent
        planners = self._large_planners if large else self._planners
        run = _RequestRun(rounds, self._loop, Share(urgent=request.urgent), planners, self._parked)
        run.advance()
        return run.answer

    def _open(self, source: images.Source) -> Original:
        answerer, finder = self._roles.answerer, self._roles.finder.info
        original = Original(source, self._allowance, (answerer.info if answerer else finder).image_side)
        known = self._recent.get(original.key)
        self._recent.keep(original.key, original.open(answerer, known, for_a_pass=not finder.spells))
        return original


def steps_of(task: Task, context: Context) -> Steps[Result]:
    if isinstance(task, Segmentation):
        return segment(task, boxes_to_segment(task, context), context)
    if isinstance(task, Locate):
        return find_objects(task, context)
    if isinstance(task, Chat):
        from vision_decode.tasks.chat import chat  # as slow to import as `extract`

        return chat(task, context)
    if isinstance(task, Learn) and task.output:
        check_output(task.output)
        from vision_decode.tasks.extract.record import learn_fields

        return learn_fields(task, context)
    if isinstance(task, Learn):
        from vision_decode.tasks.learn import learn_objects

        return learn_objects(task, context)
    if isinstance(task, Extract):
        check_output(task.output)  # first, so that a refusal is quick
        from vision_decode.tasks.extract.record import extract  # its libraries are slow to import

        return extract(task, context)
    return write(task, context)


class _RequestRun:
    """Nothing that outlives the request refers to it, so a cancelled one is freed at once."""

    def __init__(
        self, rounds: Steps[Result], loop: Loop, share: Share, planners: ThreadPoolExecutor, parked: set[Future[Result]]
    ) -> None:
        self._rounds, self._loop, self._share, self._planners, self._parked = rounds, loop, share, planners, parked
        self.answer: Future[Result] = Future()
        self._running: list[Future[None]] = []
        self.answer.add_done_callback(partial(_cancel, self._running))

    def advance(self) -> None:
        try:
            with _one_planner(self._loop):
                work = next(self._rounds)
        except StopIteration as done:
            with contextlib.suppress(InvalidStateError):  # cancelled or expired meanwhile
                self.answer.set_result(done.value)
            return
        if work and isinstance(work[0], Future):
            self._parked.add(self.answer)
            running = work[0]
        else:
            running = self._loop.submit(cast(list[Subject | Pass], work), self._share)
        self._running[:] = [running]
        if self.answer.done():
            running.cancel()
        running.add_done_callback(self._leave_loop_thread)

    def _leave_loop_thread(self, finished: Future[None]) -> None:
        try:
            self._planners.submit(self._resume, finished)
        except RuntimeError:  # closing, so there is no loop left to hold up
            self._resume(finished)

    def _resume(self, finished: Future[None]) -> None:
        self._running.clear()
        self._parked.discard(self.answer)
        try:
            if not self.answer.done():
                finished.result()
                self.advance()
        except Exception as error:
            with contextlib.suppress(InvalidStateError):
                self.answer.set_exception(_public(error))


@contextlib.contextmanager
def _one_planner(loop: Loop) -> Iterator[None]:
    """One at a time and between ticks, or they would take the GIL at each launch. Nothing slow is waited for."""
    alone = _PLANNING.acquire(timeout=_LONG_PLANNING)
    try:
        loop.pipeline.resting.wait(_LONG_PLANNING)
        yield
    finally:
        if alone:
            _PLANNING.release()


def _cancel(running: list[Future[None]], _: object) -> None:
    for future in running[:]:
        future.cancel()


def _public(error: Exception) -> VisionDecodeError:
    if isinstance(error, VisionDecodeError):
        return error
    cause = str(error).partition("\n")[0]
    public = VisionDecodeError(f"the request failed inside the engine: {type(error).__name__}: {cause}")
    public.__cause__ = error
    return public
