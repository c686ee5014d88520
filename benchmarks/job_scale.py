"""How a job's time and peak memory grow with ten times the images, on the exact test model.

Each size runs in a process of its own. Time covers listing, labelling, compaction and a COCO
export, and leaves out imports, which would flatter the ratio.
"""

import argparse
import contextlib
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

TIME_RATIO, MEMORY_GROWTH = 11, 0.2


def run_job(folder: Path) -> None:
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from tests.fakes.hash_model import HashModel, picture
    from vision_decode import Engine
    from vision_decode.cli import main, options
    from vision_decode.jobs.exports import export  # noqa: F401

    engine = Engine(HashModel(stages=1))
    engine.detect(picture(0), "cat")
    options.open_engine = lambda _: engine
    words = [
        "batch",
        str(folder),
        "--object",
        "cat",
        "--max-objects",
        "1",
        "--format",
        "coco",
        "--out",
        f"{folder}.job",
    ]
    started = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        assert main.main(words) == 0
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps([time.perf_counter() - started, peak]))


def measure(count: int) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, chance = Path(scratch, "images"), random.Random(count)
        folder.mkdir()
        for index in range(count):
            Image.frombytes("RGB", (16, 16), chance.randbytes(768)).save(folder / f"{index}.png")
        seconds, peak = json.loads(subprocess.check_output([sys.executable, __file__, "--child", folder]))
    print(f"{count:>7,} images: {seconds:6.1f} s, peak {peak:.0f} MiB")
    return [seconds, peak]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000, help="the smaller size")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        run_job(arguments.child)
        return 0
    # The machine's speed drifts, and one short run would catch a moment of it: take three on either side.
    before = [measure(arguments.images) for _ in range(3)]
    large = measure(10 * arguments.images)
    small = [sum(values) / 6 for values in zip(*before, *(measure(arguments.images) for _ in range(3)), strict=True)]
    ratio, growth = large[0] / small[0], large[1] / small[1] - 1
    print(f"time grows {ratio:.2f} times (target: at most {TIME_RATIO})")
    print(f"peak memory grows {growth:.1%} (target: under {MEMORY_GROWTH:.0%})")
    return int(ratio > TIME_RATIO or growth >= MEMORY_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
