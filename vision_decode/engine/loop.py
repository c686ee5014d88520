"""The host thread: takes in work from any thread and ticks the pipeline while there is some."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue

import torch

from vision_decode.device.base import Accelerator, Device
from vision_decode.engine.pipeline import Pipeline
from vision_decode.engine.runner import Runner
from vision_decode.engine.scheduler import Scheduler
from vision_decode.engine.sequence import Group, Sequence, Spec
from vision_decode.errors import InvalidRequest, Unavailable
from vision_decode.kv.pages import PAGE_SIZE, KVStore, pages_for
from vision_decode.models.base import Model

_log = logging.getLogger(__name__)


class Loop:
    def __init__(self, model: Model, device: Device, *, kv_pages: int, max_rows: int, pipelined: bool) -> None:
        info = model.info
        try:
            self._store = KVStore(info.kv, kv_pages, device.torch_device, spare=isinstance(device, Accelerator))
            runner = self._runner = Runner(model, device, self._store, max_rows)
        except torch.OutOfMemoryError:
            raise Unavailable(f"{device.torch_device} has too little free memory for the KV cache; free some") from None
        # Positions left for a prompt and its output.
        self.room = min(info.context - info.prefix_length, (kv_pages - pages_for(info.prefix_length)) * PAGE_SIZE)
        self._scheduler = Scheduler(self._store, info.prefix_length, max_rows, runner.plan_encoding)
        self.pipeline = Pipeline(self._scheduler, runner, pipelined=pipelined)
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._lock = threading.Lock()
        self._groups: set[Group] = set()
        self.stopped: str | None = None  # why
        self._thread = threading.Thread(target=self._run, name="vision-decode-loop", daemon=True)
        self._thread.start()

    def submit(self, image_key: bytes, pixels: object, specs: list[Spec], *, urgent: bool = False) -> Future[None]:
        """Done when every constraint has finished. Its callbacks run on the loop's thread, so keep them short."""
        specs = [spec for spec in specs if spec.constraint.finish is None]
        group = Group(image_key, pixels, urgent, len(specs))
        sequences = [Sequence(spec, group, self._budget(spec)) for spec in specs]
        with self._lock:
            if self.stopped:
                raise Unavailable(self.stopped)
            self._groups.add(group)
        group.future.add_done_callback(lambda _: self._inbox.put(lambda: self._drop(group)))
        self._inbox.put(lambda: self._scheduler.add(sequences) if sequences else group.end())
        return group.future

    def stats(self) -> dict[str, int]:
        scheduler = self._scheduler
        return {
            **self.pipeline.counts,
            **self._runner.counts,
            "prefix_hits": scheduler.prefix_hits,
            "prefix_misses": scheduler.prefix_misses,
            "waiting_sequences": len(scheduler.waiting),
            "running_sequences": len(scheduler.running),
            "kv_pages": self._store.page_count,
            # A cached image that nothing uses gives way to any request, so its pages count as free.
            "kv_pages_free": self._store.free_pages + scheduler.prefixes.unused_pages,
        }

    def close(self) -> None:
        self._inbox.put(lambda: self._stop("the engine is closed"))
        self._thread.join()

    def _budget(self, spec: Spec) -> int:
        left = self.room - len(spec.prompt.ids)
        if left < 1:
            raise InvalidRequest(f"the prompt has {len(spec.prompt.ids)} tokens; the limit is {self.room - 1}")
        return min(spec.budget, left) if spec.prompt.decodes_output else spec.budget

    def _drop(self, group: Group) -> None:
        group.ended = True
        with self._lock:
            self._groups.discard(group)

    def _run(self) -> None:
        try:
            while not self.stopped:
                if not self.pipeline.tick():
                    self._inbox.get()()
                while not self._inbox.empty():
                    self._inbox.get()()
        except BaseException as error:
            _log.exception("the engine stopped")
            self._stop(f"the engine stopped after an internal fault: {error!r}")

    def _stop(self, reason: str) -> None:
        with self._lock:
            self.stopped = self.stopped or reason
            groups = list(self._groups)
        for group in groups:
            group.end(Unavailable(reason))
