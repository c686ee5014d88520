import shutil

import pytest
import torch

from vision_decode.device.precision import choose_placement
from vision_decode.kernels import build


@pytest.fixture(params=["avx512-vnni", "avx512", "avx2"])
def int8(request, monkeypatch):
    if request.param not in build.instruction_sets() or not shutil.which("gcc"):
        pytest.skip(f"needs gcc and a processor with {request.param}")
    monkeypatch.setenv("VISION_DECODE_KERNELS", request.param)
    torch.manual_seed(0)
    return choose_placement(torch.device("cpu"), "int8")
