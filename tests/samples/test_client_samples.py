import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.serving import GatedModel, serving

SAMPLES = Path(__file__).parents[2] / "samples"
CAT, COFFEE = (str(SAMPLES / "photos" / name) for name in ("cat.jpg", "coffee.jpg"))
PHRASES = ["cat", "cup", "spoon"]


@pytest.fixture(scope="module")
def served():
    with serving(GatedModel(proceed=2.5), api_key="sesame") as served:
        yield served


def output(served, program, script, *arguments):
    environment = {**os.environ, "VISION_DECODE_API_KEY": "sesame", "PYTHONUTF8": "1", "no_grpc_proxy": "127.0.0.1"}
    command = [program, SAMPLES / script, served.server.address, *arguments]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True, timeout=120).stdout.decode()


def test_detect_prints_each_box(served):
    boxes = served.engine.detect(CAT, PHRASES).objects
    rows = [line.split() for line in output(served, sys.executable, "detect.py", CAT, *PHRASES).splitlines()]
    assert [row[0] for row in rows] == [box.label for box in boxes] != []
    assert [float(value) for value in rows[0][2:]] == pytest.approx(boxes[0].corners, abs=0.001)


def test_stream_answer_prints_the_answer(served):
    assert (
        output(served, sys.executable, "stream_answer.py", CAT, "what?")
        == served.engine.query(CAT, "what?").text + "\n"
    )


def test_count_async_counts_in_each_photo(served):
    lines = output(served, sys.executable, "count_async.py", "cup", CAT, COFFEE).splitlines()
    assert sorted(lines) == [f"{image} {len(served.engine.detect(image, 'cup').objects)}" for image in (CAT, COFFEE)]


def test_camera_ends_with_the_last_frame(served):
    last = output(served, sys.executable, "camera.py", "cup", COFFEE).splitlines()[-1]
    assert last.startswith(f"frame 29: {len(served.engine.detect(COFFEE, 'cup').objects)} found")


@pytest.mark.skipif(
    not (shutil.which("node") and (SAMPLES / "node/node_modules/@grpc").is_dir()),
    reason="needs node, and `npm install` in samples/node",
)
def test_a_node_client_made_from_the_proto_gets_the_boxes(served):
    found = [json.loads(line) for line in output(served, "node", "node/detect.js", CAT, *PHRASES).splitlines()]
    fields = ("label", "score", "xMin", "yMin", "xMax", "yMax")
    boxes = served.engine.detect(CAT, PHRASES).objects
    assert found == [dict(zip(fields, (box.label, box.score, *box.corners), strict=True)) for box in boxes] != []
