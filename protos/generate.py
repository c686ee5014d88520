"""Writes the Python stubs in vision_decode/wire/generated. Run it after any change to the proto.

The compiler is old on purpose, because stubs refuse to load on a runtime older than their compiler.
It needs a protobuf that current gRPC packages refuse, so it is installed in an environment of its own.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

COMPILER = "grpcio-tools==1.71.0"
PROTOS = Path(__file__).resolve().parent
PROTO = "vision_decode_server/v1/vision.proto"
STUBS = PROTOS.parent / "vision_decode" / "wire" / "generated"
NO_COMPILER = 3  # exit status


def install_compiler() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "vision-decode" / COMPILER.replace("==", "-")
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not (folder / "installed").exists():
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--retries", "1", COMPILER], check=True)
        (folder / "installed").touch()
    return python


def compile_stubs(python: Path) -> dict[str, str]:
    digest = hashlib.sha256((PROTOS / PROTO).read_text().encode()).hexdigest()
    with tempfile.TemporaryDirectory() as out:
        outputs = [f"--{kind}_out={out}" for kind in ("python", "pyi", "grpc_python")]
        subprocess.run([python, "-m", "grpc_tools.protoc", f"-I{PROTOS}", *outputs, PROTO], check=True)
        return {
            path.name: f"# Made by protos/generate.py from the proto with SHA-256 {digest}\n"
            + _rehome(path.read_text())
            for path in Path(out).rglob("vision_pb2*")
        }


def _rehome(code: str) -> str:
    """The compiler names modules after the proto's folder, but the client must not import the server."""
    code = code.replace("from vision_decode_server.v1 import", "from vision_decode.wire.generated import")
    return code.replace("'vision_decode_server.v1.vision_pb2'", "'vision_decode.wire.generated.vision_pb2'")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if the stubs are out of date")
    check = parser.parse_args().check
    try:
        python = install_compiler()
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"cannot install {COMPILER}: {error}", file=sys.stderr)
        return NO_COMPILER
    for name, code in compile_stubs(python).items():
        if not check:
            (STUBS / name).write_text(code)
        elif (STUBS / name).read_text() != code:
            print(f"{name} is out of date: run protos/generate.py", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
