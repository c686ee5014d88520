"""A job from start to finish: check its folder, ask about what is not done, compact."""

import dataclasses
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from vision_decode.errors import Unavailable
from vision_decode.jobs.asking import Outcome
from vision_decode.jobs.description import Job, ModelIdentity, check_same, load_job, save_job
from vision_decode.jobs.folder import JOB, check_free, disk_faults, locked
from vision_decode.jobs.inputs import open_input
from vision_decode.jobs.inputs.base import Entry, Input
from vision_decode.jobs.ledger import Ledger, has_results
from vision_decode.jobs.progress import open_progress, say

_FAILURES_SHOWN = 10


@dataclass(frozen=True)
class Labeller:
    """An open model: in this process, behind a server or on a cluster."""

    model: ModelIdentity
    outcomes: Callable[[Iterable[Entry]], Generator[Outcome, None, None]]


@dataclass
class Summary:
    labelled: int = 0
    kept: int = 0  # from an earlier run
    failed: int = 0
    limited: int = 0  # of those labelled now
    set_aside: int = 0
    seconds: float = 0.0


def run_job(job: Job, folder: Path, open_labeller: Callable[[], AbstractContextManager[Labeller]]) -> Summary:
    """Whatever can be refused without the model is refused before the wait for it."""
    with disk_faults(folder):
        check_free(folder)
        with closing(open_input(job.origin)) as source:
            folder.mkdir(parents=True, exist_ok=True)
            with locked(folder, "job"):
                stored = load_job(folder, job.origin.path) if (folder / JOB).exists() else None
                # With no result yet there is nothing to mix up, so a mistyped first command can be put right.
                stored = stored if has_results(folder) else None
                if stored:
                    check_same(stored, job, folder)
                with open_labeller() as labeller:
                    job = dataclasses.replace(job, model=labeller.model)
                    if stored:
                        check_same(stored, job, folder)
                        job = _continuing(job, stored)
                    save_job(job, folder)
                    with closing(Ledger(folder)) as ledger:
                        summary = _label(source, labeller, ledger)
                        summary.set_aside = ledger.compact()
                save_job(dataclasses.replace(job, finished=True), folder)
    return summary


def _continuing(job: Job, stored: Job) -> Job:
    """A release may bring a better head. The job goes on, and what it exported before stays as it was."""
    assert job.model
    assert stored.model
    before, now = stored.model.default_threshold, job.model.default_threshold
    if before != now:
        say(f"The model has changed since this job began: its default threshold is {now:g}. The job keeps {before:g}.")
    head = job.model.served_head or stored.model.served_head
    return dataclasses.replace(job, model=dataclasses.replace(job.model, default_threshold=before, served_head=head))


def _label(source: Input, labeller: Labeller, ledger: Ledger) -> Summary:
    summary, started = Summary(), time.perf_counter()
    with (
        open_progress(source.count) as progress,
        closing(labeller.outcomes(_not_done(source, ledger, summary, progress))) as outcomes,
    ):
        try:
            for outcome in outcomes:
                _record(outcome, ledger, summary)
                progress.update()
        except Unavailable as error:
            raise Unavailable(
                f"the job stopped: {error}. Its results so far are kept; the same command resumes it"
            ) from error
    summary.seconds = time.perf_counter() - started
    return summary


def _not_done(source: Input, ledger: Ledger, summary: Summary, progress: "tqdm[Entry]") -> Iterator[Entry]:
    for entry in source.entries():
        if not ledger.keep(entry.name, entry.fingerprint):
            yield entry
            continue
        summary.kept += 1
        if progress.total:
            progress.total -= 1  # counted as progress, it would spoil the rate and the time left


def _record(outcome: Outcome, ledger: Ledger, summary: Summary) -> None:
    if outcome.record:
        ledger.add(outcome.record, outcome.fingerprint)
        summary.labelled += 1
        summary.limited += outcome.record["finish"] == "limit"
        return
    ledger.fail(outcome.name, outcome.error)
    summary.failed += 1
    if summary.failed <= _FAILURES_SHOWN:
        say(outcome.error if outcome.name in outcome.error else f"{outcome.name}: {outcome.error}")
