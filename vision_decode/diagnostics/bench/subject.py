"""The engine under test, with the handles that measuring needs and users do not."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from vision_decode.api.engine import Engine
from vision_decode.device.threaded import ThreadedDevice
from vision_decode.engine.pipeline import Pipeline
from vision_decode.models.roles import Answerer
from vision_decode.requests import Request
from vision_decode.results import Result

T = TypeVar("T")


class BenchedEngine(Engine):
    @property
    def model(self) -> Answerer | None:
        return self._roles.answerer

    @property
    def spells_boxes(self) -> bool:
        """Otherwise a search is one pass, with no steps to overlap."""
        return self._roles.finder.info.spells

    @property
    def pipeline(self) -> Pipeline:
        """Its mode may be switched while it is idle, so one engine is compared with itself."""
        return self._loop.pipeline

    def run_all(self, requests: Sequence[Request]) -> list[Result]:
        return [answer.result() for answer in [self.submit(request) for request in requests]]

    def on_device(self, work: Callable[[], T]) -> T:
        """Runs a peer on the engine's own compute threads. A second set of threads would slow both."""
        done: Future[T] = Future()

        def run() -> None:
            try:
                done.set_result(work())
            except Exception as error:
                done.set_exception(error)

        self._device.launch(run)
        return done.result()

    def trace_device(self) -> None:
        """Adds a device track to traces. A GPU's work is not timed where it is launched, so it gets none."""
        if isinstance(self._device, ThreadedDevice):
            launch, trace = self._device.launch, self.pipeline.trace
            self._device.launch = lambda work: launch(trace.on_device(work))  # type: ignore[method-assign]
