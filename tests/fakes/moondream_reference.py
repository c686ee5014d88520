"""Asks and judges the reference cases: what Moondream's own code answered for a small random model."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from vision_decode import Engine


class Reference:
    def __init__(self, shared):
        self.folder = shared / "moondream2" / "tiny"
        self.checkpoint = self.folder / "checkpoint"
        self.expected = json.loads((self.folder / "expected.json").read_text(encoding="utf-8"))
        self.cases = self.expected["cases"]

    def engine(self, device="cpu", **options):
        return Engine(self.checkpoint, device, "float32", **options)

    def image(self, name):
        return self.folder / self.expected["images"][name]["file"]

    def ask(self, engine, case):
        image, method = self.image(case["image"]), getattr(engine, case["task"])
        if "object" in case:
            return method(image, case["object"], max_objects=case["max_objects"], threshold=0, distinct=False)
        return method(image, case.get("question") or case["length"], max_tokens=case["max_tokens"])

    def check_all(self, engine, *, at_once):
        assert len(self.cases) == 43
        with ThreadPoolExecutor(len(self.cases) if at_once else 1) as callers:
            answers = list(callers.map(lambda case: self.ask(engine, case), self.cases))
        for case, answer in zip(self.cases, answers, strict=True):
            assert_matches(answer, case)


def assert_matches(answer, case):
    name = case.get("id")
    assert answer.finish == ("stop" if case["finish"] == "eos" else "limit"), name
    if "text" in case:
        assert answer.text == case["text"], name
        return
    field = "objects" if "objects" in case else "points"
    assert len(getattr(answer, field)) == len(case[field]), name
    for found, expected in zip(getattr(answer, field), case[field], strict=True):
        clipped = {key: min(max(value, 0), 1) for key, value in expected.items()}
        assert {key: getattr(found, key) for key in expected} == pytest.approx(clipped, abs=1e-6), name
