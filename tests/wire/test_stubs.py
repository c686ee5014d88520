import hashlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_stubs_were_made_from_this_proto():
    digest = hashlib.sha256((ROOT / "protos/vision_decode_server/v1/vision.proto").read_text().encode()).hexdigest()
    stubs = list((ROOT / "vision_decode/wire/generated").glob("vision_pb2*"))
    assert len(stubs) == 3
    assert all(digest in stub.read_text() for stub in stubs), "run protos/generate.py"


def test_the_pinned_compiler_makes_the_same_stubs():
    check = subprocess.run([sys.executable, ROOT / "protos/generate.py", "--check"], capture_output=True, text=True)
    if check.returncode == 3:
        pytest.skip(check.stderr.splitlines()[-1])
    assert check.returncode == 0, check.stderr
