"""`owlvit-b32` at each input size, timed beside the default model. `eval` gives its accuracy."""

from contextlib import ExitStack
from functools import partial

from harness import flags_of, print_times

from vision_decode import Engine
from vision_decode.diagnostics.bench.timing import interleave
from vision_decode.diagnostics.bench.workloads import fresh_image

ROUNDS = 5
SIZES = (256, 384, 480, 768)


def main():
    flags_of(__doc__).parse_args()
    with ExitStack() as stack:
        engines = {"smolvlm-256m": stack.enter_context(Engine())}
        engines |= {f"owlvit-b32 at {s}": stack.enter_context(Engine("owlvit-b32", input_size=s)) for s in SIZES}
        work = {name: partial(lambda e: e.detect(fresh_image(), "cup"), engine) for name, engine in engines.items()}
        times = interleave(work, ROUNDS)
    print_times(times, "smolvlm-256m")


if __name__ == "__main__":
    main()
