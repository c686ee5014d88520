"""Mixed requests from many clients, a third of them cancelled, late or malformed, against the exact test model."""

import argparse
import dataclasses
import http.client
import random
import re
import sys
import threading
import time
from collections import Counter
from concurrent.futures import CancelledError, ThreadPoolExecutor

import served

from tests.fakes.hash_model import HashModel, picture
from tests.server.serving import eventually, is_idle
from vision_decode import Client, DeadlineExceeded, Engine, InvalidRequest
from vision_decode.images import EncodedImage, read_source
from vision_decode.requests import Caption, Extract, Locate, OutputFormat, Query, Request, Sampling
from vision_decode.results import Detections, Points, Result, Text

WARM_UP_SHARE = 0.2
PATIENCE = 300  # seconds; a call that takes longer counts as wrong
KINDS = {"plain": 4, "streamed": 2, "cancelled": 1, "late": 1, "malformed": 1}
TASKS = (
    Locate(("cup", "cat"), max_objects=2, threshold=0),
    Locate(("dog",), sized=False, max_objects=3, roi=(0.1, 0.1, 0.8, 0.9)),
    Query("what is it?", Sampling(8, 0.8, 0.9, seed=1)),
    Caption("short", Sampling(6)),
    Extract(OutputFormat("json_schema", '{"enum": ["red", "green"]}')),
)


def catalogue() -> list[tuple[Request, Result]]:
    """Each answer is worked out alone, by a blocking engine. There are more images than the server's caches hold."""
    requests = [Request(read_source(picture(seed, (96, 64))), task) for seed in range(40) for task in TASKS]
    with Engine(HashModel(), "cpu", "float32", pipelined=False) as engine:
        return [(request, engine.run(request)) for request in requests]


def malformed(request: Request, rng: random.Random) -> Request:
    """Each passes the client's own checks, so that the server has to refuse it."""
    images = (rng.randbytes(3000), b"", served.PHOTO.read_bytes()[:3000])
    tasks = (Query("☃ " * 2000), Extract(OutputFormat("json_schema", "{")), Extract(OutputFormat("regex", "(")))
    if rng.random() < 0.5:
        return dataclasses.replace(request, image=EncodedImage(rng.choice(images)))
    return dataclasses.replace(request, task=rng.choice(tasks))


def events_make(events: list, result: Result) -> bool:
    if isinstance(result, Detections | Points):
        return Counter(events) == Counter(result.objects if isinstance(result, Detections) else result.points)
    return "".join(events) == result.text if isinstance(result, Text) else not events


def call(client: Client, kind: str, request: Request, expected: Result, rng: random.Random) -> str:
    events: list = []
    streamed = kind == "streamed" or (kind != "plain" and rng.random() < 0.5)
    # From before the request is sent to about when its answer comes.
    moment = 10 ** rng.uniform(-3.5, 0)
    try:
        answer = client.submit(
            malformed(request, rng) if kind == "malformed" else request,
            events.append if streamed else None,
            timeout=moment if kind == "late" else PATIENCE,
        )
        if kind == "cancelled":
            time.sleep(moment)
            answer.cancel()
        result = answer.result()
    except Exception as error:
        right = {"cancelled": CancelledError, "late": DeadlineExceeded, "malformed": InvalidRequest}.get(kind, ())
        return type(error).__name__ if isinstance(error, right) else f"WRONG {error!r}"
    right = kind != "malformed" and result == expected and (not streamed or events_make(events, result))
    return "right answer" if right else "WRONG answer"


def resident_megabytes(address: str) -> float:
    connection = http.client.HTTPConnection(address)
    connection.request("GET", "/metrics")
    found = re.search(r"^process_resident_memory_bytes (\S+)", connection.getresponse().read().decode(), re.MULTILINE)
    connection.close()
    if not found:
        sys.exit("the server reports its memory only on Linux")
    return float(found[1]) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=64)
    arguments = parser.parse_args()
    cases, outcomes, lock = catalogue(), Counter(), threading.Lock()

    def work(client: Client, numbers: range) -> None:
        for number in numbers:
            rng = random.Random(number)
            (kind,) = rng.choices(list(KINDS), list(KINDS.values()))
            outcome = call(client, kind, *rng.choice(cases), rng)
            with lock:
                outcomes[kind, outcome] += 1

    with served.start("hash", "--metrics", "127.0.0.1:0") as server, ThreadPoolExecutor(arguments.clients) as pool:
        clients = [Client(server.address) for _ in range(arguments.clients)]
        started, warm, memory = time.monotonic(), int(arguments.requests * WARM_UP_SHARE), []
        for phase in (range(warm), range(warm, arguments.requests)):
            list(pool.map(work, clients, [phase[index :: len(clients)] for index in range(len(clients))]))
            try:
                eventually(lambda: is_idle(clients[0].stats()))
            except AssertionError:
                print("the server did not become idle")
            memory.append(resident_megabytes(server.addresses["metrics"]))
        stats, seconds = clients[0].stats(), time.monotonic() - started
        for client in clients:
            client.close()

    print(f"{outcomes.total()} requests from {len(clients)} clients in {seconds:.0f} s")
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{count:7}  {kind}: {outcome}")
    wrong = sum(count for (_, outcome), count in outcomes.items() if outcome.startswith("WRONG"))
    growth, tracebacks = memory[1] / memory[0] - 1, server.log.count("Traceback")
    if tracebacks:
        print(server.log[:4000])
    return served.verdict(
        (f"{wrong} wrong answers or statuses", "0", not wrong),
        (f"{stats['kv_pages_free']} of {stats['kv_pages']} KV pages free", "all, and an empty queue", is_idle(stats)),
        (f"memory {memory[0]:.1f} → {memory[1]:.1f} MB, {growth:+.1%}", "under +5%", growth < 0.05),
        (f"{tracebacks} tracebacks in the server's log", "0", not tracebacks),
    )


if __name__ == "__main__":
    sys.exit(main())
