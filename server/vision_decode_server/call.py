"""One accepted call, from its place in the queue to its answer."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from vision_decode.errors import DeadlineExceeded, missed
from vision_decode.images import EncodedImage, ImageInput, RawFrame
from vision_decode.requests import Explain, Request
from vision_decode.results import Event, Plan, Result
from vision_decode_server.admission import QueuePlace
from vision_decode_server.intake import Intake, discard

T = TypeVar("T")

# A sender that stalls holds a place in the queue, and would hold up a drain.
RECEIVE_SECONDS = 120.0


class Call:
    """Made by `Service.call`. Use `answer`, `stream`, `plan` or `preview`, once."""

    def __init__(self, intake: Intake, place: QueuePlace, observe: Callable[[str, float], None]) -> None:
        self._intake, self._place, self._observe = intake, place, observe
        self._left, self._bytes = False, 0

    async def receive(self, body: Awaitable[T]) -> T:
        """Waits for the transport to read the request."""
        loop = asyncio.get_running_loop()
        started = loop.time()
        received = await _within(RECEIVE_SECONDS, body, _not_received)
        self._observe("receive", loop.time() - started)
        return received

    async def answer(
        self, request: Request, timeout: float | None = None, on_event: Callable[[Event], None] | None = None
    ) -> Result:
        try:
            return await self.ask(request, timeout, on_event)
        finally:
            self.leave()  # now, so that a slow reader holds no place

    async def ask(
        self, request: Request, timeout: float | None = None, on_event: Callable[[Event], None] | None = None
    ) -> Result:
        """As `answer`, but it keeps the call's place, for another request about the same image."""
        size = sum(len(require_pixels(image).data) for image in request.images)
        self._place.add_bytes(size - self._bytes)
        self._bytes = size
        work = self._intake.answer(request, self._place, self._observe, on_event)
        return await _within(timeout, work, missed)

    async def stream(self, request: Request, timeout: float | None = None) -> AsyncGenerator[Event | Result, None]:
        """Each event, then the result. Wrap it in `contextlib.aclosing`, so that leaving early cancels at once."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()  # bounded by the request's own budget
        answer = asyncio.create_task(self.answer(request, timeout, events.put_nowait))
        answer.add_done_callback(lambda _: events.put_nowait(None))
        del request
        try:
            while (event := await events.get()) is not None:
                yield event
            yield answer.result()
        finally:
            discard(answer)

    async def plan(self, asked: Explain) -> Plan:
        return await self._intake.plan(asked)

    async def preview(self, image: EncodedImage) -> bytes:
        self._place.add_bytes(len(image.data))
        return await self._intake.preview(image)

    def leave(self) -> None:
        if not self._left:
            self._left = True
            self._place.leave()


def require_pixels(image: ImageInput) -> EncodedImage | RawFrame:
    """The engine would open a path, so no front end can hand it one."""
    if isinstance(image, bytes):
        return EncodedImage(image)
    if not isinstance(image, EncodedImage | RawFrame):
        raise TypeError(f"a server takes an image's bytes, not a {type(image).__name__}")
    return image


def _not_received(seconds: float) -> DeadlineExceeded:
    return DeadlineExceeded(f"the request did not arrive within {seconds:g} s")


async def _within(seconds: float | None, work: Awaitable[T], failure: Callable[[float], DeadlineExceeded]) -> T:
    if seconds is None:
        return await work
    task = asyncio.ensure_future(work)
    try:
        # Not `wait_for`, which before Python 3.12 can swallow a cancellation.
        if not (await asyncio.wait([task], timeout=seconds))[0] or not seconds:
            raise failure(seconds)
        return task.result()
    finally:
        discard(task)
