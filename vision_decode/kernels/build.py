"""Finds the compiled kernels for this processor: in the wheel, in the user's cache, or by compiling them once."""

import contextlib
import ctypes
import os
import platform
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from vision_decode.kernels.compiling import INSTRUCTIONS, NoKernels, compile_into, file_name
from vision_decode.kernels.threads import torchs_openmp

__all__ = ["NoKernels", "cache_folder", "instruction_sets", "library", "processor_features", "uses_vnni"]

_SHIPPED = Path(__file__).with_name("compiled")
_APPLE_FEATURES = {"FEAT_DotProd: 1": "asimddp", "FEAT_I8MM: 1": "i8mm"}
_ARGUMENTS = {
    "pack": 3,
    "linear": 8,
    "feed_forward": 8,
    "full_attention": 2,
    "add_attention": 5,
    "window_attention": 2,
    "paged_attention": 9,
    "decode": 4,
    "choose": 2,
}


def processor_features() -> set[str]:
    """As Linux names them."""
    with contextlib.suppress(OSError):
        if platform.system() == "Linux":
            with Path("/proc/cpuinfo").open() as lines:
                return next((set(line.split()) for line in lines if line.startswith(("flags", "Features"))), set())
        if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
            listed = subprocess.run(
                ["/usr/sbin/sysctl", "hw.optional.arm"], capture_output=True, text=True, check=False
            )
            return {feature for line, feature in _APPLE_FEATURES.items() if line in listed.stdout}
    return set()


def instruction_sets() -> list[str]:
    """Those that this processor has, best first."""
    features = processor_features()
    return [name for name, instructions in INSTRUCTIONS.items() if instructions.features <= features]


def uses_vnni() -> bool:
    return "avx512-vnni" in instruction_sets() and os.environ.get("VISION_DECODE_KERNELS", "") in ("", "avx512-vnni")


def cache_folder() -> Path:
    """Raises `OSError` or `RuntimeError` where there is no home, or one that is read-only."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vision-decode"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def library() -> ctypes.CDLL:
    """`VISION_DECODE_KERNELS` may name a lesser instruction set, or be `off`."""
    return _library(os.environ.get("VISION_DECODE_KERNELS"))


@cache
def _library(wanted: str | None) -> ctypes.CDLL:
    offered = instruction_sets()
    if not offered:
        raise NoKernels("it needs Linux on x86-64 with AVX2, or Linux or macOS on 64-bit Arm with the dot product")
    if wanted and wanted not in offered:
        raise NoKernels(f"VISION_DECODE_KERNELS is {wanted}, and this processor has {', '.join(offered)}")
    *better, least = [wanted] if wanted else offered
    for instructions in better:
        with contextlib.suppress(NoKernels):  # an old compiler lacks the newest instructions
            return _library_for(instructions)
    return _library_for(least)


def _library_for(instructions: str) -> ctypes.CDLL:
    name = file_name(instructions)
    try:
        return _load(_SHIPPED / name)
    except OSError as error:
        unfit = error if (_SHIPPED / name).exists() else None  # as when the wheel was built with a newer glibc
    try:
        return _compiled_here(instructions)
    except NoKernels as cause:
        if unfit is None:
            raise
        raise NoKernels(f"the installed kernels do not load ({unfit}), and to compile others {cause}") from unfit


def _compiled_here(instructions: str) -> ctypes.CDLL:
    with contextlib.suppress(OSError, RuntimeError):
        return _load(cache_folder() / file_name(instructions))
    with contextlib.suppress(OSError, RuntimeError):
        return _load(compile_into(cache_folder(), instructions))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return _load(compile_into(Path(scratch), instructions))
    except OSError as error:
        raise NoKernels(f"its compiled code does not load: {error}") from error


def _load(file: Path) -> ctypes.CDLL:
    torchs_openmp()
    loaded = ctypes.CDLL(str(file))
    # Every argument is a pointer or a long, which are passed alike.
    for function, arguments in _ARGUMENTS.items():
        getattr(loaded, function).argtypes = [ctypes.c_void_p] * arguments
        getattr(loaded, function).restype = None
    return loaded
