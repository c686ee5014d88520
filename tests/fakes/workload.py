"""Mixed requests about two images, for comparing one engine's answers with another's."""

import dataclasses

import pytest

from tests.fakes.hash_model import picture
from vision_decode.requests import Caption, Locate, Query, Request, Sampling


def requests():
    first, second = picture(1, (70, 50)), picture(2, (20, 20))
    return [
        Request(first, Locate(("cat", "red cup", "dog"), max_objects=3, threshold=0)),
        Request(first, Query("What is it?", Sampling(9))),
        Request(second, Locate(("door",), sized=False, max_objects=4, threshold=0, roi=(0.2, 0.2, 0.9, 0.7))),
        Request(second, Caption("short", Sampling(6, temperature=0.8, seed=5))),
    ]


def answers(engine, *, at_once=True):
    if not at_once:
        return [engine.run(request, 120) for request in requests()]
    return [answer.result(120) for answer in [engine.submit(request) for request in requests()]]


def assert_same(found, expected):
    """Scores depend on the order of float32 sums, and so on the batch."""
    assert _flat(found) == pytest.approx(_flat(expected), abs=1e-4)


def _flat(value):
    if dataclasses.is_dataclass(value):
        value = dataclasses.astuple(value)
    return [leaf for item in value for leaf in _flat(item)] if isinstance(value, list | tuple) else [value]
