import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_configure(config):
    # Each worker has one core. A number of threads that changed with the load would move the last bits of scores.
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    # The fake models live on the CPU, and `auto` would hand them a GPU.
    if config.option.markexpr.strip() != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def photos():
    return ROOT / "samples" / "photos"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a SmolVLM with random weights."""
    from tests.fakes.tiny_smolvlm import write_tiny_smolvlm

    return write_tiny_smolvlm(tmp_path_factory.mktemp("tiny-smolvlm"))


@pytest.fixture(scope="session")
def head_of_format_3(tiny_model, tmp_path_factory):
    """With it the tiny model spells its boxes as tokens."""
    from tests.fakes.tiny_smolvlm import write_head_of_format_3

    return write_head_of_format_3(tiny_model, tmp_path_factory.mktemp("format-3") / "head.safetensors")


@pytest.fixture(scope="session")
def real_engine():
    """The default model, loaded once for all tests marked `real_model`."""
    from vision_decode import Engine

    with Engine() as engine:
        yield engine
