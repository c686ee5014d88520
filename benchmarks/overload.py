"""Throughput and refusals at ten times a server's capacity. Every request has an image that the server has not seen."""

import statistics
import sys
import time
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor

import served

from vision_decode import Client, Unavailable
from vision_decode.requests import Locate, Request

PADDED_PHOTO = served.PHOTO.read_bytes() + bytes(8)


def request() -> Request:
    return Request(served.unseen(PADDED_PHOTO), Locate((served.PHRASE,)))


def closed_loop(client: Client, callers: int, seconds: float) -> float:
    """Answers a second, when each caller waits for one answer before it asks again."""
    started = time.perf_counter()

    def ask(_: int) -> int:
        count = 0
        while not count or time.perf_counter() < started + seconds:
            client.run(request())
            count += 1
        return count

    with ThreadPoolExecutor(callers) as pool:
        return sum(pool.map(ask, range(callers))) / (time.perf_counter() - started)


def open_loop(client: Client, rate: float, seconds: float) -> tuple[float, float, list[float]]:
    """Requests sent a second, answers a second while they were being sent, and how long each refusal took."""
    started, answered, refusals, calls = time.perf_counter(), [], [], []

    def note(call: Future, sent: float) -> None:
        if isinstance(call.exception(), Unavailable):
            refusals.append(time.perf_counter() - sent)
        else:
            answered.append(time.perf_counter())

    while (sent := time.perf_counter()) < started + seconds:
        calls.append(client.submit(request()))
        calls[-1].add_done_callback(lambda call, sent=sent: note(call, sent))
        time.sleep(max(started + len(calls) / rate - time.perf_counter(), 0))
    futures.wait(calls)
    for call in calls:
        if not isinstance(call.exception(), Unavailable):
            call.result()
    in_time = [moment for moment in answered if moment < started + seconds]
    if not in_time or len(refusals) < 2:
        sys.exit("too few answers or refusals to measure: raise --seconds")
    return len(calls) / seconds, len(in_time) / (max(in_time) - started), refusals


def main() -> int:
    parser = served.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of overload; each search for the peak takes half")
    parser.add_argument("--max-queue", type=int, default=8)
    arguments = parser.parse_args()
    with served.start(arguments.model, "--max-queue", arguments.max_queue) as server, Client(server.address) as client:
        client.run(request())
        levels = sorted({1, min(2, arguments.max_queue), arguments.max_queue})
        rates = {callers: closed_loop(client, callers, arguments.seconds / 2) for callers in levels}
        peak = max(rates.values())
        offered, throughput, refusals = open_loop(client, 10 * peak, arguments.seconds)
    for callers, rate in rates.items():
        print(f"{callers} at a time: {rate:.2f} answers/s")
    median, slow = statistics.median(refusals), statistics.quantiles(refusals, n=100, method="inclusive")[98]
    print(f"{len(refusals)} refusals: median {median * 1000:.1f} ms, 99th percentile {slow * 1000:.1f} ms")
    return served.verdict(
        (f"sent {offered:.1f} requests/s, {offered / peak:.1f} × the peak", "10 ×", offered / peak > 9.5),
        (f"{throughput:.2f} answers/s, {throughput / peak:.0%} of the peak", "90% or more", throughput >= 0.9 * peak),
        (f"that percentile is {slow * rates[1]:.1%} of a lone answer's time", "under 10%", slow * rates[1] < 0.1),
    )


if __name__ == "__main__":
    sys.exit(main())
