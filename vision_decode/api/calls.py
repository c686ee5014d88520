"""The tasks as methods, for `Engine` and `Client` alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from vision_decode.api import asks
from vision_decode.api.asks import Prepared, as_method
from vision_decode.api.streams import Inbox, Stream
from vision_decode.errors import DeadlineExceeded
from vision_decode.requests import Explain, Request
from vision_decode.results import Box, Event, Plan, Point, Result

if TYPE_CHECKING:
    from typing_extensions import Self

    from vision_decode.api.outlines_model import OutlinesModel

P = ParamSpec("P")
R = TypeVar("R")
E = TypeVar("E")
OnEvent = Callable[[Event], None] | None


def _blocking(ask: Callable[P, Prepared[R]]) -> Callable[Concatenate["Calls", P], R]:
    def method(self: "Calls", /, *arguments: P.args, **options: P.kwargs) -> R:
        asked = ask(*arguments, **options)
        return asked.finish(self.run(asked.request, asked.timeout), asked.backdrop())

    return as_method(method, ask)


def _streaming(ask: Callable[P, Prepared[R]], _piece: type[E]) -> Callable[Concatenate["Calls", P], Stream[E, R]]:
    def method(self: "Calls", /, *arguments: P.args, **options: P.kwargs) -> Stream[E, R]:
        asked, inbox = ask(*arguments, **options), Inbox[Any]()
        try:
            answer = self.submit(asked.request, inbox.put, timeout=asked.timeout)
        except DeadlineExceeded as error:  # a stream raises it when it is read, however early it passed
            answer = Future()
            answer.set_exception(error)
        return Stream(inbox, answer, asked.backdrop())

    as_method(method, ask, "stream_").__doc__ = f"`{ask.__name__}`, yielding each piece of the answer as it commits."
    return method


class Calls(ABC):
    detect = _blocking(asks.detect)
    point = _blocking(asks.point)
    segment = _blocking(asks.segment)
    query = _blocking(asks.query)
    caption = _blocking(asks.caption)
    extract = _blocking(asks.extract)
    chat = _blocking(asks.chat)
    learn = _blocking(asks.learn)
    stream_detect = _streaming(asks.detect, Box)
    stream_point = _streaming(asks.point, Point)
    stream_query = _streaming(asks.query, str)
    stream_caption = _streaming(asks.caption, str)
    stream_chat = _streaming(asks.chat, str)

    def explain(self, output_type: Any = None, prompt: str = Explain.prompt, *, phrase: str | None = None) -> Plan:
        """The steps that `extract` would take for `output_type`, or `detect` for `phrase`. No model runs."""
        from vision_decode.api.output_types import describe  # which would slow the start of every client

        return self.plan(Explain(None if output_type is None else describe(output_type, []), phrase, prompt))

    def to_outlines(self) -> "OutlinesModel":
        """As a model of outlines, for `outlines.Generator` and `model([prompt, image], OutputType)`."""
        from vision_decode.api.outlines_model import OutlinesModel

        return OutlinesModel(self)

    def run(self, request: Request, timeout: float | None = None) -> Result:
        """Answers one request. Internal: programs call the methods above."""
        answer = self.submit(request, timeout=timeout)
        try:
            return answer.result()
        finally:
            answer.cancel()

    @abstractmethod
    def submit(self, request: Request, on_event: OnEvent = None, *, timeout: float | None = None) -> Future[Result]:
        """Starts one request, which cancelling the future frees. Internal. `on_event` must not block."""

    @abstractmethod
    def plan(self, asked: Explain) -> Plan:
        """Internal: programs call `explain`."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
