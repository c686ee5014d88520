"""`Engine`: a model in this process, behind its tasks."""

import atexit
import contextlib
import os
import threading
import time
from concurrent.futures import Future, InvalidStateError
from pathlib import Path
from typing import Any

from vision_decode import images
from vision_decode.api.calls import Calls, OnEvent
from vision_decode.device.base import Device
from vision_decode.device.opening import open_device
from vision_decode.device.precision import choose_placement
from vision_decode.engine.loop import Loop
from vision_decode.errors import Unavailable, missed
from vision_decode.kernels.threads import release_threads
from vision_decode.kv.pages import cache_pages
from vision_decode.models.registry import ModelOptions, load_roles
from vision_decode.models.roles import AnswererInfo, Roles
from vision_decode.requests import Explain, Request
from vision_decode.results import Plan, Result
from vision_decode.tasks.driver import Driver
from vision_decode.tasks.rounds import abilities_of

_MAX_ROWS = 64
_FORKED = (
    "this Engine was opened before the process forked, and its threads stayed in the parent. "
    'Open one in each process, started by "spawn", or share one through a server'
)


class Engine(Calls):
    """Thread-safe: concurrent calls share a batch, and calls about one image share its encoding.

    `model` is `smolvlm-256m`, `owlvit-b32`, `qwen3-vl-2b`, a hub id or a folder. `finder` and `segmenter` replace what
    that model finds and outlines with. `head` is a region head made by `vision-decode train`. `max_crops` caps
    Moondream 2's crops of an image. `input_size` is the side of the square whose pixels `model` may look at: less is
    faster and less accurate. `backend="transformers"` runs transformers' modules where we have a port too.
    `kv_cache_mb` sets the size of the KV cache, and so how many requests run at once.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Roles = "smolvlm-256m",
        device: str | Device = "auto",
        dtype: str = "auto",
        pipelined: bool = True,
        *,
        finder: str | os.PathLike[str] | None = None,
        segmenter: str | os.PathLike[str] | None = None,
        backend: str = "auto",
        head: str | os.PathLike[str] | None = None,
        max_crops: int | None = None,
        input_size: int | None = None,
        max_pixels: int = images.MAX_PIXELS,
        kv_cache_mb: int | None = None,
        _kv_pages: int | None = None,
        _max_rows: int = _MAX_ROWS,
    ) -> None:
        self._device = open_device(device) if isinstance(device, str) else device
        try:
            self._placement = choose_placement(self._device.torch_device, dtype)
            if isinstance(model, str | os.PathLike):
                options = ModelOptions(None if head is None else Path(head), max_crops, input_size, backend=backend)
                finder, segmenter = (None if name is None else os.fspath(name) for name in (finder, segmenter))
                model = load_roles(os.fspath(model), self._placement, options, finder, segmenter)
            info = model.answerer.info if model.answerer else AnswererInfo()
            pages = _kv_pages or cache_pages(
                info.kv, info.context, info.prefix_length, _max_rows, self._device.torch_device, kv_cache_mb
            )
            self._loop = Loop(model.answerer, self._device, kv_pages=pages, max_rows=_max_rows, pipelined=pipelined)
        except BaseException:
            self._device.close()
            raise
        release_threads()  # loading is done, and from here on only the device computes
        self._roles = model
        self._limits = {"max_pixels": max_pixels, "input_size": input_size or 0, "max_crops": max_crops or 0}
        self._driver, self._process = Driver(model, self._loop, max_pixels), os.getpid()
        self._opened = time.perf_counter()
        atexit.register(self.close)  # a thread inside torch aborts the process if Python exits under it

    def close(self) -> None:
        """Calls that are still waiting raise `Unavailable`."""
        atexit.unregister(self.close)
        if self._process != os.getpid():  # the threads and the device are the parent's
            return
        self._loop.close()
        self._driver.close()
        self._device.close()

    def stats(self) -> dict[str, float]:
        """Counters since the engine opened, and what it holds now."""
        seconds = {"seconds": time.perf_counter() - self._opened, "device_busy_seconds": self._device.busy_seconds}
        return {**self._loop.stats(), **seconds, "awaiting_model": self._driver.awaiting_model}

    def info(self) -> dict[str, Any]:
        """The model, what plays each of its roles, and its limits."""
        return {
            "model": self._roles.name,
            **self._roles.role_names,
            "swapped": list(self._roles.swapped),
            "tasks": self._roles.tasks,
            "head": self._roles.finder.info.head,
            "device": str(self._placement.device),
            "dtype": self._placement.name,
            "default_threshold": self._roles.finder.info.default_threshold,
            "max_tokens": self._loop.room,
            **self._limits,
        }

    def load_segmenter(self) -> None:
        """Downloads and loads it now, and waits. Otherwise the first request that needs it does."""
        if self._roles.segmenter:
            self._roles.segmenter.load().result()

    @property
    def fault(self) -> str | None:
        """Why the engine takes no more requests. Internal."""
        return _FORKED if self._process != os.getpid() else self._loop.stopped

    def plan(self, asked: Explain) -> Plan:
        from vision_decode.plans.from_schema import explain

        return explain(asked, abilities_of(self._roles.answerer, self._roles.finder))

    def submit(self, request: Request, on_event: OnEvent = None, *, timeout: float | None = None) -> Future[Result]:
        """The image is decoded and any grammar compiled on the caller's thread, which gets their errors."""
        if self.fault:
            raise Unavailable(self.fault)
        started, answer = time.monotonic(), self._driver.start(request, on_event or (lambda _: None))
        if timeout is None:
            return answer
        if (left := timeout - (time.monotonic() - started)) <= 0:
            answer.cancel()
            raise missed(timeout)

        def expire() -> None:
            with contextlib.suppress(InvalidStateError):  # answered or cancelled meanwhile
                answer.set_exception(missed(timeout))

        timer = threading.Timer(left, expire)
        timer.daemon = True
        timer.start()
        answer.add_done_callback(lambda _: timer.cancel())
        return answer
