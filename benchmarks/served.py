"""What the server's benchmarks share: a server in another process, photos that miss its cache, and a verdict."""

import argparse
import itertools
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # for the tests' fake model and server process

from tests.server.process import ServerProcess  # noqa: E402

PHOTO = ROOT / "samples" / "photos" / "coffee.jpg"
PHRASE = "cup"

_serial = itertools.count()


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--model", default="smolvlm-256m", help="as for `serve`, or `hash` for the tests' fake")
    return flags


def start(model: str, *flags: object) -> ServerProcess:
    return ServerProcess("--model", model, *flags)


def unseen(data: bytes) -> bytes:
    """With other last bytes: pixels of a raw frame, or padding after a file."""
    return data[:-8] + next(_serial).to_bytes(8, "little")


def verdict(*checks: tuple[str, str, bool]) -> int:
    """Prints each figure beside its target, and returns the exit status."""
    for figure, target, met in checks:
        print(f"{'ok  ' if met else 'MISS'} {figure} (target: {target})")
    return int(not all(met for _, _, met in checks))
