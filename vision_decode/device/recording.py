"""Work of a fixed shape, recorded once so that a GPU is given it in a single launch."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from vision_decode.device.base import Accelerator
from vision_decode.device.transfer import to_device

T = TypeVar("T")

BATCHES = (8, 4, 2, 1)  # largest first, so that the others fit in the memory that it took


class Recorder(Protocol):
    def __call__(self, work: Callable[..., T], *example: object) -> Callable[..., T]:
        """Arguments and results are tensors, or tuples, lists and dataclasses of them."""


def recorded(device: Accelerator, work: Callable[..., T], *example: object) -> Callable[..., T]:
    given = _mapped(Tensor.clone, example)
    device.settle()
    replay = device.capture(lambda: work(*given))

    def run(*arguments: object) -> T:
        _mapped(Tensor.copy_, given, arguments)
        return cast(T, _mapped(Tensor.clone, replay()))  # since the next replay of any recording may overwrite it

    return run


def _mapped(function: Callable[..., Tensor], first: Any, *others: Any) -> Any:
    if isinstance(first, Tensor):
        return function(first, *others)
    if first is None:
        return None
    listed = isinstance(first, list | tuple)
    values = [each if listed else vars(each).values() for each in (first, *others)]
    parts = [_mapped(function, *alike) for alike in zip(*values, strict=True)]
    return parts if listed else type(first)(*parts)


class Batched(Generic[T]):
    """A recorded tower that takes the tiles which wait for it together. It gives a result for each of a stack."""

    def __init__(self, recorder: Recorder, tower: Callable[[Tensor], Sequence[T]], side: int, device: torch.device):
        tiles = torch.zeros(BATCHES[0], side, side, 3, dtype=torch.uint8, device=device)
        self._replays, self._device = {size: recorder(tower, tiles[:size]) for size in BATCHES}, device
        # In order of arrival. An image that is given up leaves by itself.
        self._waiting: WeakKeyDictionary[Callable[[], T], tuple[Tensor, list[T]]] = WeakKeyDictionary()
        self._lock = threading.Lock()  # a pass is planned on any thread

    def expect(self, tile: Tensor) -> Callable[[], T]:
        """`tile` is uint8 [y, x, rgb], on the host. A stage calls the result, once."""
        results = list[T]()

        def result() -> T:
            if not results:
                self._run(results)
            return results.pop()

        with self._lock:
            self._waiting[result] = tile, results
        return result

    def _run(self, wanted: list[T]) -> None:
        with self._lock:
            waiting = sorted(self._waiting.items(), key=lambda item: item[1][1] is not wanted)
        batch = waiting[: next(size for size in BATCHES if size <= len(waiting))]
        tiles = torch.stack([to_device(tile, self._device) for _, (tile, _) in batch])
        for (key, (_, results)), result in zip(batch, self._replays[len(batch)](tiles), strict=True):
            results.append(result)
            del self._waiting[key]
