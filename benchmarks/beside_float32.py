"""How much faster a detection is in int8 than in our own float32.

python benchmarks/beside_float32.py [--model NAME] [--rounds 5]

docs/performance.md says how to hold both sides to AVX2.
"""

import argparse
import statistics

from vision_decode import Engine
from vision_decode.device.choice import open_device
from vision_decode.diagnostics.bench.timing import interleave, ratio
from vision_decode.diagnostics.bench.workloads import fresh_image


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="smolvlm-256m")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    device = open_device("cpu")  # one for both, since a second set of compute threads would slow the first
    with Engine(arguments.model, device, "int8") as ours, Engine(arguments.model, device, "float32") as plain:
        contenders = {
            "int8": lambda: ours.detect(fresh_image(), "circle"),
            "float32": lambda: plain.detect(fresh_image(), "circle"),
        }
        times = interleave(contenders, arguments.rounds)
    medians = ", ".join(f"{name} {statistics.median(taken):.2f} s" for name, taken in times.items())
    print(f"int8 is {ratio(times['float32'], times['int8'])} times as fast: {medians}")


if __name__ == "__main__":
    main()
