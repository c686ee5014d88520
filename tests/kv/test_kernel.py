"""The Triton kernel without a GPU: run by Triton's interpreter, and compiled for real GPUs.

Triton reads its mode when imported, so the interpreted tests have a process of their own.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton", reason="Triton is not installed")

INTERPRETED = """
import torch
from tests.fakes.cuda import plain_kernel
from vision_decode.kv.in_place import try_kernel
from vision_decode.kv.kernel import attend_in_place

for kv_heads, head_size, dtype in [(2, 64, torch.float32), (3, 24, torch.float32), (1, 64, torch.float16)]:
    try_kernel(attend_in_place, torch.empty(kv_heads, head_size, dtype=dtype))

torch.manual_seed(0)
for heads in (3, 9):
    q = 4 * torch.randn(5, heads + 6, 64)[:, :heads]  # a view, as the models pass, and sharp enough to overflow a sum
    keys, values = 4 * torch.randn(2, 400, 3, 64)
    inputs = q, keys, values, torch.randperm(400), torch.tensor([[0, 63], [0, 64], [0, 65], [100, 300], [399, 1]])
    torch.testing.assert_close(attend_in_place(*inputs), plain_kernel(*inputs), atol=1e-3, rtol=0)
"""


def test_the_kernel_agrees_with_torch_when_interpreted():
    environment, root = {**os.environ, "TRITON_INTERPRET": "1"}, Path(__file__).parents[2]
    run = subprocess.run([sys.executable, "-c", INTERPRETED], env=environment, cwd=root, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(("capability", "dtype"), [(75, "fp16"), (80, "bf16"), (90, "fp32"), (100, "bf16")])
def test_the_kernel_compiles_for_a_gpu(monkeypatch, tmp_path, capability, dtype):
    from triton.backends.compiler import GPUTarget

    from vision_decode.kv.kernel import _BLOCK, _attend

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    sizes = {"KV_HEADS": 32, "HEAD_SIZE": 64, "LANES": 64, "BLOCK": _BLOCK}
    types = [f"*{dtype}"] * 3 + ["*i64", "*i64", f"*{dtype}", "i32", "fp32"] + ["constexpr"] * len(sizes)
    source = triton.compiler.ASTSource(_attend, dict(zip(_attend.arg_names, types, strict=True)), sizes)
    assert triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]
