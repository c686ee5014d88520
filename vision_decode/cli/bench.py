"""`bench`: speed, as ratios taken side by side in one run."""

import argparse
import json
from pathlib import Path
from typing import Any

from vision_decode.cli import options
from vision_decode.errors import InvalidRequest

_PARTS = ("interfaces", "peers", "hardware", "sharing", "bubble")


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("bench", help="time each task through each interface, and beside peers")
    parser.add_argument("--only", nargs="+", choices=_PARTS, help="default: all that apply to the model and device")
    parser.add_argument("--rounds", type=options.count, default=5, metavar="N", help="for each figure (default 5)")
    parser.add_argument("--photo", type=Path, help="for interfaces; one with people makes more work (default: shapes)")
    parser.add_argument("--streams", type=options.count, nargs="+", default=(1, 8, 32), metavar="N", help="for bubble")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a Perfetto timeline of both loops")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options.add_model_flags(parser, server=False)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    if arguments.trace and (arguments.trace.is_dir() or not arguments.trace.parent.is_dir()):
        raise InvalidRequest(f"--trace {arguments.trace}: name a file in a folder that exists")
    import torch

    from vision_decode import images
    from vision_decode.diagnostics.bench import bubble, hardware, interfaces, peers, sharing
    from vision_decode.diagnostics.bench.subject import BenchedEngine
    from vision_decode.diagnostics.bench.timing import Report, processor
    from vision_decode.diagnostics.bench.workloads import fresh_image
    from vision_decode.models.answerers.smolvlm.model import SmolVLM
    from vision_decode.models.registry import look_up

    photo = arguments.photo and images.decode(images.read_source(arguments.photo)).rgb
    given, report, rounds = options.engine_options(arguments), Report(as_json=arguments.json), arguments.rounds
    with BenchedEngine(**_with_gpu_default(given)) as subject:
        subject.trace_device()
        info = subject.info()
        on_cpu = info["device"] == "cpu"
        machine = f"{processor()}, {torch.get_num_threads()} threads" if on_cpu else torch.cuda.get_device_name()
        report.say(f"{info['model']} in {info['dtype']} on {machine}. Medians of {rounds} rounds, with their range.")
        parts = {
            "peers": lambda: peers.compare(subject, look_up(info["model"]).source, report, rounds),
            "hardware": lambda: hardware.compare(subject, report, rounds),
            "sharing": lambda: sharing.compare(subject, report, rounds),
            "interfaces": lambda: interfaces.compare(subject, given, report, rounds, photo),
            "bubble": lambda: bubble.compare(subject, report, rounds, arguments.streams),
        }
        lacking = {"peers", "hardware"} if not (on_cpu and isinstance(subject.model, SmolVLM)) else set()
        lacking |= set() if on_cpu or "model" in given else {"interfaces"}  # a server cannot load the random model
        applicable = [part for part in _PARTS if part not in lacking]
        if wrong := [part for part in arguments.only or () if part in lacking]:
            raise InvalidRequest(f"--only {wrong[0]} is not measured for {info['model']} on {info['device']}")
        for part in arguments.only or applicable:
            parts[part]()
        if arguments.trace:
            work = "detect" if subject.spells_boxes else "json"
            requests = bubble.requests_for(work, max(arguments.streams), images.read_source(fresh_image()))
            bubble.write_trace(subject, requests, arguments.trace)
    if arguments.json:
        print(json.dumps({**info, "machine": machine, "rounds": rounds, "figures": report.rows}))
    return 0


def _with_gpu_default(given: dict[str, Any]) -> dict[str, Any]:
    """On a GPU the subject is Moondream 2 at its real dimensions, with random weights so that nothing is downloaded."""
    from vision_decode.device.opening import open_device
    from vision_decode.device.precision import choose_placement
    from vision_decode.models.answerers.moondream2.random_weights import random_model
    from vision_decode.models.registry import ModelOptions

    device = open_device(given.get("device", "auto"))
    if "model" in given or device.torch_device.type != "cuda":
        return {**given, "device": device}
    placement = choose_placement(device.torch_device, given.get("dtype", "auto"))
    return {**given, "device": device, "model": random_model(placement, ModelOptions(max_crops=given.get("max_crops")))}
