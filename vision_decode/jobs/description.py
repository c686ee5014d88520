"""`job.json`: what a job asks, of which input and which model. Every release reads every older version."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vision_decode.errors import InvalidRequest
from vision_decode.jobs.folder import FORMAT, JOB, replacing
from vision_decode.jobs.inputs.base import Origin
from vision_decode.requests import Extract, Locate, OutputFormat, Sampling

VERSION = 1
STORED_SCORE = 0.05  # a job keeps objects down to this score, so that the threshold can be chosen later

_LIMITS = ("max_objects", "threshold", "roi", "min_size", "max_size", "distinct", "tiles")
_SAMPLING = ("max_tokens", "temperature", "top_p", "seed")


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    default_threshold: float
    head_sha256: str | None = None
    max_crops: int | None = None
    input_size: int | None = None
    served_head: str | None = None  # as `info()` names it; older jobs and servers do not say


@dataclass(frozen=True)
class Job:
    origin: Origin
    task: Locate | Extract
    classes: dict[str, str]  # the class of each phrase
    model: ModelIdentity | None = None  # unknown until the model is open
    finished: bool = False


def task_name(task: Locate | Extract) -> str:
    return "extract" if isinstance(task, Extract) else "detect" if task.sized else "point"


def save_job(job: Job, folder: Path) -> None:
    assert job.model
    try:
        from_job = Path(os.path.relpath(job.origin.path, folder.resolve())).as_posix()
    except ValueError:  # on another drive
        from_job = str(job.origin.path)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "finished": job.finished,
        "input": {**dataclasses.asdict(job.origin), "path": str(job.origin.path), "path_from_job": from_job},
        "task": _task_fields(job.task),
        "classes": job.classes,
        "model": dataclasses.asdict(job.model),
    }
    with replacing(folder / JOB) as file:
        file.write(json.dumps(document, indent=2) + "\n")


def load_job(folder: Path, expected_input: Path | None = None) -> Job:
    """If the job and its input were moved or copied together, finds the input at its new place."""
    path = folder / JOB
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise ValueError
        if (version := document["version"]) <= VERSION:
            source = document["input"]
            absolute, moved = Path(source["path"]), (folder.resolve() / source["path_from_job"]).resolve()
            place = moved if moved == expected_input or (moved.exists() and not absolute.exists()) else absolute
            origin = Origin(source["kind"], place, source["pattern"], source["every"], source["topic"])
            model = ModelIdentity(**document["model"])
            return Job(origin, _task(document["task"]), dict(document["classes"]), model, document["finished"])
    except OSError as error:
        raise InvalidRequest(f"{folder} is not a job's folder: cannot read its {JOB}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise InvalidRequest(f"{path} is damaged, or was not written by `vision-decode batch`") from None
    raise InvalidRequest(f"{path} has format version {version}, and this release reads up to {VERSION}; upgrade it")


def check_same(stored: Job, asked: Job, folder: Path) -> None:
    """Results of different settings must never share a file. Class names only matter to exports."""
    before, now = _settings(stored), _settings(asked)
    if not stored.origin.path.exists():  # it has moved, and fingerprints will tell whether its files are the same
        del now["input"]
    if not (before.get("the model's head") and now.get("the model's head")):
        now.pop("the model's head", None)
    for name, value in now.items():
        if before.get(name) != value:
            raise InvalidRequest(
                f"{folder} holds a job with other settings: {name} was {_shown(before.get(name))} "
                f"and is now {_shown(value)}. Repeat its settings (see {folder / JOB}), or choose another --out"
            )


def _settings(job: Job) -> dict[str, Any]:
    origin = {"input": str(job.origin.path), "pattern": job.origin.pattern, "topic": job.origin.topic}
    settings = {**origin, "every": job.origin.every, **_task_fields(job.task)}
    settings["task"] = settings.pop("name")
    if job.model:
        model = job.model
        settings |= {"model": model.name, "head": model.head_sha256, "max_crops": model.max_crops}
        settings |= {"input_size": model.input_size, "the model's head": model.served_head}
    return {"task": settings.pop("task"), **settings}


def _shown(value: object) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else text[:197] + "..."


def _task_fields(task: Locate | Extract) -> dict[str, Any]:
    if isinstance(task, Locate):
        fields = {"phrases": task.phrases, **{name: getattr(task, name) for name in _LIMITS}}
    else:
        fields = {task.output.kind: task.output.definition, "prompt": task.prompt}
        fields |= {name: getattr(task.sampling, name) for name in _SAMPLING}
    return {"name": task_name(task), **fields}


def _task(fields: dict[str, Any]) -> Locate | Extract:
    if fields["name"] != "extract":
        fields = {"tiles": 1, **fields}  # the first jobs had no such field
        return Locate(fields["phrases"], fields["name"] == "detect", **{name: fields[name] for name in _LIMITS})
    regex = fields.get("regex")
    output = OutputFormat("json_schema", fields["json_schema"]) if regex is None else OutputFormat("regex", regex)
    return Extract(output, fields["prompt"], Sampling(**{name: fields[name] for name in _SAMPLING}))
