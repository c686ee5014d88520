"""Pipelined beside blocking, on an image that is already encoded, since that is where they differ."""

import gc
import json
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vision_decode import images
from vision_decode.api.output_types import describe
from vision_decode.diagnostics.bench.subject import BenchedEngine
from vision_decode.diagnostics.bench.timing import Figure, Report, ratio
from vision_decode.diagnostics.bench.workloads import ANSWER_TOKENS, PEOPLE, PHRASES, QUESTION, fresh_image
from vision_decode.engine.pipeline import Span
from vision_decode.requests import Extract, Locate, Query, Request, Sampling, Task

STREAMS = (1, 8, 32)

_FIELDS = {
    "colour": {"enum": ["red", "green", "blue"]},
    "round": {"type": "boolean"},
    "name": {"type": "string", "maxLength": 30},
}
_SMALL_RECORD = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS), "additionalProperties": False}


@dataclass(frozen=True)
class Run:
    seconds: float
    steps: float  # launched, abandoned ones included
    idle_share: float
    zombie_share: float  # of rows

    @property
    def step_seconds(self) -> float:
        return self.seconds / self.steps


def requests_for(work: str, streams: int, image: images.Source) -> list[Request]:
    def task(index: int) -> Task:
        if work == "detect":
            return Locate((PHRASES[index % len(PHRASES)],), max_objects=6 + index % 5, threshold=0, distinct=False)
        if work == "text":
            return Query(QUESTION, Sampling(ANSWER_TOKENS))
        if work == "objects":
            return Extract(describe(PEOPLE), f"Describe scene {index + 1}.")
        return Extract(describe(_SMALL_RECORD), f"Describe shape {index + 1}.", Sampling(64))

    return [Request(image, task(index)) for index in range(streams)]


def run(subject: BenchedEngine, requests: Sequence[Request], *, pipelined: bool) -> Run:
    """The time runs until the last zombie is gone."""
    subject.pipeline.pipelined = pipelined
    before = subject.stats()
    subject.run_all(requests)
    while (after := subject.stats())["running_sequences"]:
        time.sleep(0.0001)
    spent = {name: after[name] - before[name] for name in after}
    return Run(
        seconds=spent["seconds"],
        steps=spent["steps"] + spent["abandoned_steps"],
        idle_share=1 - spent["device_busy_seconds"] / spent["seconds"],
        zombie_share=spent["zombie_rows"] / (spent["rows"] + spent["abandoned_rows"]),
    )


def both_ways(subject: BenchedEngine, requests: Sequence[Request], rounds: int) -> tuple[list[Run], list[Run]]:
    """The blocking runs, and the pipelined ones. Short work gets more rounds: the gap is small beside the noise."""
    subject.run_all(requests[:1])
    gc.freeze()  # as the server does once it is warm
    rounds *= min(max(round(1 / run(subject, requests, pipelined=True).seconds), 1), 20)
    runs: dict[bool, list[Run]] = {False: [], True: []}
    for index in range(rounds):
        for pipelined in (False, True)[:: -1 if index % 2 else 1]:
            runs[pipelined].append(run(subject, requests, pipelined=pipelined))
    subject.pipeline.pipelined = True
    gc.unfreeze()
    return runs[False], runs[True]


def compare(subject: BenchedEngine, report: Report, rounds: int, streams: Sequence[int] = STREAMS) -> None:
    report.say("Pipelined, times as fast as blocking (details are blocking → pipelined)")
    image = images.read_source(fresh_image())
    for work in ("detect",) * subject.spells_boxes + ("text", "json"):
        for count in streams:
            blocking, pipelined = both_ways(subject, requests_for(work, count, image), rounds)
            gain = ratio([run.seconds for run in blocking], [run.seconds for run in pipelined])
            report.add(f"{work}, {count} at once", gain, (">=", 0.97), describe_runs(blocking, pipelined))

    lone = Request(image, Locate((PHRASES[0],), max_objects=1, threshold=0))
    short = Request(image, Query("Is there a circle? Answer yes or no.", Sampling(8)))
    for name, request in [("one box", lone)] * subject.spells_boxes + [("a short answer", short)]:
        report.add(f"Zombie steps' share of {name}, %", _zombie_time(subject, request, 4 * rounds), ("<", 3))


def describe_runs(blocking: list[Run], pipelined: list[Run]) -> str:
    step, idle = (
        [statistics.median(getattr(run, name) for run in runs) for runs in (blocking, pipelined)]
        for name in ("step_seconds", "idle_share")
    )
    zombies = statistics.median(run.zombie_share for run in pipelined)
    return (
        f"{step[0] * 1000:.2f} → {step[1] * 1000:.2f} ms a step, idle {idle[0]:.1%} → {idle[1]:.1%}, "
        f"zombies {zombies:.1%}, predicted {step[0] / step[1] * (1 - zombies):.2f}"
    )


def _zombie_time(subject: BenchedEngine, request: Request, rounds: int) -> Figure:
    """The time of a last forward pass that nobody wanted, as a share of the request's."""
    shares = []
    for _ in range(rounds):
        result, spans = traced(subject, [request], pipelined=True)
        forwards = [span for span in spans if span[:2] == ("device", "forward")]
        if forwards:
            wasted = forwards[-1].end - forwards[-1].start if result.zombie_share else 0.0
            shares.append(100 * wasted / (forwards[-1].end - forwards[0].start))
        else:  # a GPU runs a zombie step whole
            shares.append(100 * result.zombie_share)
    return Figure.of(shares)


def traced(subject: BenchedEngine, requests: Sequence[Request], *, pipelined: bool) -> tuple[Run, list[Span]]:
    spans: list[Span] = []
    subject.pipeline.trace.spans = spans
    result = run(subject, requests, pipelined=pipelined)
    subject.pipeline.trace.spans = None
    return result, spans


def write_trace(subject: BenchedEngine, requests: Sequence[Request], file: Path) -> None:
    """Both ways, as two processes in the JSON that ui.perfetto.dev opens."""
    subject.run_all(requests)
    events: list[dict[str, object]] = []
    for pid, mode in enumerate(("blocking", "pipelined"), 1):
        _, spans = traced(subject, requests, pipelined=mode == "pipelined")
        origin, tracks = min(span.start for span in spans), {"host": 2 * pid, "device": 2 * pid + 1}
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": mode}})
        for track, tid in tracks.items():
            events.append({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": track}})
        for track, name, start, end in spans:
            times = {"ts": (start - origin) * 1e6, "dur": (end - start) * 1e6}
            events.append({"ph": "X", "name": name, "cat": track, "pid": pid, "tid": tracks[track], **times})
    file.write_text(json.dumps({"traceEvents": events}))
