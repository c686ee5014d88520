"""A CPU as a device: one worker thread that runs work in order while the host goes on."""

import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue

import torch
from torch import Tensor

from vision_decode.device.base import Copies
from vision_decode.device.cores import ThreadGovernor


class ThreadFence:
    def __init__(self, device: "ThreadedDevice") -> None:
        self._device = device
        self.passed = threading.Event()

    def wait(self) -> None:
        self.passed.wait()
        if self._device.fault is not None:
            raise RuntimeError("the device failed") from self._device.fault


class ThreadedDevice:
    torch_device = torch.device("cpu")

    def __init__(self) -> None:
        self.busy_seconds = 0.0
        self.adapts = True  # its threads to the free cores, which changes the order of sums and so their last bits
        self.fault: BaseException | None = None
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._worker = threading.Thread(target=self._work, name="vision-decode-device", daemon=True)
        self._worker.start()

    def host_buffer(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.zeros(*shape, dtype=dtype)

    def upload(self, copies: Copies) -> None:
        def copy() -> None:
            for destination, source in copies:
                if source.numel():
                    destination.copy_(source)

        self._queue.put(copy)

    def launch(self, work: Callable[[], None]) -> None:
        self._queue.put(work)

    def download(self, copies: Copies) -> ThreadFence:
        self.upload(copies)
        fence = ThreadFence(self)
        self._queue.put(fence.passed.set)
        return fence

    def close(self) -> None:
        self._queue.put(None)
        self._worker.join()

    def _work(self) -> None:
        governor = ThreadGovernor()
        # Inference mode belongs to a thread, so it has to be entered here.
        with torch.inference_mode():
            while (work := self._queue.get()) is not None:
                started = time.perf_counter()
                try:
                    if self.adapts:
                        governor.adapt()
                    work()
                except BaseException as error:  # later fences must still pass, to report it
                    self.fault = self.fault or error
                self.busy_seconds += time.perf_counter() - started
                del work  # it holds its step's tensors
