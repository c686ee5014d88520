"""Estimates the Arm kernels' inner loop with llvm-mca, as a share of the peak of the dot product instruction.

Needs aarch64-linux-gnu-gcc, and LLVM 19 or later. The loop is a tile of six rows, with its loads, scaling and stores.
"""

import re
import subprocess
from pathlib import Path

from harness import flags_of

from vision_decode.kernels import compiling

# LLVM has no model of the Cortex-A76 itself. The Neoverse N1 is the same core, made for servers.
PROCESSORS = {
    "dotprod": ["neoverse-n1", "neoverse-v1", "neoverse-v2"],
    "i8mm": ["neoverse-n2", "neoverse-v1", "neoverse-v2"],
}
PRODUCTS = {"sdot": 16, "smmla": 32}  # of bytes, in one instruction
PEAK = "\n".join(f"sdot v{index % 24}.4s, v30.16b, v31.4b[0]" for index in range(240))


def tile_loops(instructions):
    """From the library's own code: the loops that do the most products. If they scale, none that prefetches."""
    source = Path(compiling.__file__).with_name("c") / "kernels.c"
    command = ["aarch64-linux-gnu-gcc", *compiling._command(instructions)[1:], "-S", source, "-o", "-"]
    assembly = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    loops = []
    for label, body in re.findall(r"^(\.L\w+):[^\n]*\n((?:(?!\.L\w+:).*\n)+)", assembly, re.M):
        if loop := re.match(rf"(.*\n)+\s+b\w\w\s.*{re.escape(label)}\n", body):
            loops.append(loop[0])
    most = max(map(products_in, loops))
    return [loop for loop in loops if products_in(loop) == most and ("prfm" not in loop or "fmla" not in loop)]


def products_in(code):
    return sum(count * code.count(name) for name, count in PRODUCTS.items())


def products_a_cycle(code, processor, mca):
    code = re.sub(r"\.L\w+", "0", code)
    command = [mca, "-mtriple=aarch64", f"-mcpu={processor}", "-iterations=50"]
    report = subprocess.run(command, input=code, capture_output=True, text=True, check=True).stdout
    return 50 * products_in(code) / int(re.search(r"Total Cycles:\s+(\d+)", report)[1])


if __name__ == "__main__":
    flags = flags_of(__doc__)
    flags.add_argument("--mca", default="llvm-mca", help="the program, such as llvm-mca-19")
    mca = flags.parse_args().mca
    for instructions, processors in PROCESSORS.items():
        loops = tile_loops(instructions)
        for processor in processors:
            peak = products_a_cycle(PEAK, processor, mca)
            ordered = sorted(loops, key=lambda loop: ("fmla" in loop, "fmul" in loop))
            mixed, plain, fine = (products_a_cycle(loop, processor, mca) / peak for loop in ordered)
            print(f"{instructions} on {processor}: {plain:.1%}; {fine:.1%} with fine weights; {mixed:.1%} if mixed")
