import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.fakes.hash_model import HashModel
from tests.fakes.red_finder import RedFinder, with_red_box
from vision_decode import Engine
from vision_decode.cli import options
from vision_decode.cli.main import main


@dataclass
class Ran:
    status: int
    out: str
    err: str
    folder: Path

    def lines(self, name="results.jsonl"):
        return [json.loads(line) for line in (self.folder / name).read_bytes().splitlines()]

    @property
    def names(self):
        return [line["image"] for line in self.lines()]

    @property
    def failures(self):
        return {line["image"]: line["error"] for line in self.lines("failures.jsonl")}

    def refused(self, *words):
        assert self.status == 2, self.err
        assert len(self.err.splitlines()) == 1, self.err
        assert all(word in self.err for word in words), self.err


@pytest.fixture
def finder(monkeypatch):
    """What commands get in place of an engine."""
    finder = RedFinder()
    monkeypatch.setattr(options, "open_engine", lambda _: finder)
    return finder


@pytest.fixture
def hash_engine(finder, monkeypatch):
    """Commands get the real engine, over the exact model."""
    monkeypatch.setattr(options, "open_engine", lambda _: Engine(HashModel()))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "job"


@pytest.fixture
def command(capsys, finder, out):
    def run(*arguments, folder=out):
        status = main([str(argument) for argument in arguments])
        return Ran(status, *capsys.readouterr(), folder)

    return run


@pytest.fixture
def batch(command, out):
    def run(source, *flags, find=("--object", "box"), out=out):
        return command("batch", source, *find, "--out", out, *flags, folder=out)

    return run


@pytest.fixture
def export(command, out):
    return lambda formats, *flags: command("export", out, "--format", formats, *flags)


@pytest.fixture
def folder_of(tmp_path):
    """Adds images, each with a red box, to one folder."""

    def write(*names, image=None):
        root = tmp_path / "photos"
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (image or with_red_box()).save(root / name, quality=98, subsampling=0)
        return root

    return write
