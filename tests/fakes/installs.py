"""Packages that tests need outside the project's own environment."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest


def pip_install(folder, *arguments, python=sys.executable):
    """Skips the test if the package index cannot supply them, and fails it for any other cause."""
    options = ["--quiet", "--no-compile", "--retries", "1", "--disable-pip-version-check", "--target", folder]
    command = [sys.executable, "-m", "pip", "--python", python, "install", *options, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if done.returncode and any(words in done.stderr for words in ("(from versions: none)", "No module named pip")):
        pytest.skip(f"pip cannot install {' '.join(map(str, arguments))}: {done.stderr.strip().splitlines()[-1]}")
    assert done.returncode == 0, done.stderr


def cached_install(*arguments, python=sys.executable):
    """A folder for `sys.path`, filled on the first run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vision-decode"
    identity = repr((arguments, str(Path(python).resolve())))
    folder = cache / f"test-packages-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=cache))
        try:
            pip_install(unfinished, *arguments, python=python)
            if not folder.is_dir():  # another run may have finished first
                unfinished.rename(folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
    return folder
