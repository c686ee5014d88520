"""Times image intake beside plain Pillow, and prints each figure beside its target."""

import argparse
import io
import statistics
import struct
import time
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from vision_decode import InvalidRequest
from vision_decode.images import EncodedImage, RawFrame, decode, fit_for_wire, read_source

PHOTO = Path(__file__).parent.parent / "samples" / "photos" / "coffee.jpg"
SIDE = 512
MESSAGE_BYTES = 32 * 2**20
FRAME_BITS = {"rgb8": 24, "bgr8": 24, "mono16": 16, "yuyv": 16, "nv21": 12, "bayer_rggb8": 8}


def milliseconds(work: Callable[[], object], repeats: int) -> list[float]:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - started))
    return times


def png_claiming_400_megapixels() -> bytes:
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 1, 0, 0, 0, 0)]
    chunks += [b"IDAT" + zlib.compress(bytes(2501 * 20_000))[:20_000], b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def refuse(data: bytes) -> None:
    try:
        decode(read_source(data), side=SIDE)
    except InvalidRequest as error:
        if "400 megapixels" in str(error):
            return
    raise SystemExit("the PNG was not refused for its size")


def phone_photo(megapixels: float) -> Image.Image:
    """A sample photo, enlarged and given a sensor's noise so that it compresses like a real one."""
    height = round((megapixels * 1e6 * 3 / 4) ** 0.5)
    pixels = np.asarray(Image.open(PHOTO).resize((height * 4 // 3, height))).clip(0, 247)
    return Image.fromarray(pixels + np.random.default_rng(0).integers(0, 8, pixels.shape, np.uint8))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megapixels", type=float, default=48, help="size of the phone photo (default: 48)")
    parser.add_argument("--repeats", type=int, default=5, help="runs of each timing (default: 5)")
    arguments = parser.parse_args()

    def median(work: Callable[[], object]) -> float:
        return statistics.median(milliseconds(work, arguments.repeats))

    refusal = max(milliseconds(partial(refuse, png_claiming_400_megapixels()), arguments.repeats))
    print(f"20 KB PNG claiming 400 MP: refused in {refusal:.2f} ms at worst (target: under 100 ms)")

    photo, file = phone_photo(arguments.megapixels), io.BytesIO()
    photo.save(file, "JPEG", quality=90)
    ours = median(lambda: decode(EncodedImage(file.getvalue()), side=SIDE))
    plain = median(lambda: Image.open(io.BytesIO(file.getvalue())).convert("RGB"))
    print(
        f"{photo.width}×{photo.height} JPEG for a {SIDE} px model: {ours:.0f} ms, plain Pillow {plain:.0f} ms, "
        f"ratio {ours / plain:.2f} (target: under 1)"
    )

    raw = read_source(photo)
    started = time.perf_counter()
    fitted = fit_for_wire(raw, MESSAGE_BYTES)
    print(
        f"The same as pixels: {len(raw.data) / 2**20:.1f} MiB, sent as {len(fitted.data) / 2**20:.1f} MiB "
        f"after {time.perf_counter() - started:.1f} s (target: at most 32 MiB)"
    )

    for encoding, bits in FRAME_BITS.items():
        frame = RawFrame(np.random.default_rng(0).bytes(1920 * 1080 * bits // 8), 1920, 1080, encoding)
        print(f"1080p {encoding} frame: {median(partial(decode, frame, side=SIDE)):.1f} ms (no target)")
    return int(refusal >= 100 or ours >= plain or len(fitted.data) > MESSAGE_BYTES)


if __name__ == "__main__":
    raise SystemExit(main())
