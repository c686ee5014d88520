"""IDF1 and HOTA of our tracker and of ByteTrack, on the same detections.

python benchmarks/tracking.py CLIPS --cache DIR                                      # a job, five answers a second
python benchmarks/tracking.py CLIPS --cache DIR --model owlvit-b32 --latency 0.15    # a camera, replayed

A replay plays each clip on a simulated clock, on which every answer takes `--latency` seconds. The model's answers are
kept in the cache, so a second run needs no model. ByteTrack is that of `pip install trackers`.
"""

import dataclasses
import json
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import av
import numpy as np
import supervision
from harness import flags_of
from trackers import ByteTrackTracker

from tests.fakes.replay import replay, schedule
from vision_decode import Box, Engine, RawFrame
from vision_decode.datasets.clips import Clip, Rows, clip_folders, read_clip
from vision_decode.evaluation.tracks import rows_of, score
from vision_decode.requests import Locate
from vision_decode.tracking.hindsight import RecordedFrame, Recording

LOWEST_SCORE = 0.05
Detect = Callable[[int], list[Box]]


def read_video(clip: Clip) -> tuple[list[RawFrame], float]:
    with av.open(str(clip.video)) as video:
        frames = [RawFrame(f.to_ndarray(format="rgb24").tobytes(), f.width, f.height) for f in video.decode(video=0)]
        return frames, float(video.streams.video[0].average_rate)


def cached_detector(path: Path, clip: Clip, frames: list[RawFrame], engine: Callable[[], Engine]) -> Detect:
    lines = map(json.loads, path.read_text().splitlines()) if path.exists() else []
    known = {line["frame"]: line["boxes"] for line in lines}

    def detect(index: int) -> list[Box]:
        if index not in known:
            found = engine().detect(frames[index], clip.phrase, threshold=LOWEST_SCORE, tiles=1).objects
            known[index] = [[box.score, *box.corners] for box in found]
            with path.open("a") as file:
                print(json.dumps({"frame": index, "boxes": known[index]}), file=file)
        return [Box(clip.phrase, *numbers) for numbers in known[index]]

    return detect


def byte_track(asked: list[int], detect: Detect, size: tuple[int, int], rate: float, **settings: float) -> list[Rows]:
    """For each answer, rows of id, x, y, width and height."""
    tracker, answers = ByteTrackTracker(frame_rate=rate, **settings), []
    for index in asked:
        found = detect(index)
        corners = np.array([box.corners for box in found]).reshape(-1, 4) * (size * 2)
        detections = supervision.Detections(corners, confidence=np.array([box.score for box in found]))
        tracked = tracker.update(detections, timestamp=index / rate)
        rows = np.column_stack([tracked.tracker_id, tracked.xyxy[:, :2], tracked.xyxy[:, 2:] - tracked.xyxy[:, :2]])
        answers.append(rows[rows[:, 0] >= 0])
    return answers


def held(answers: list[Rows], starts: list[int], count: int) -> Rows:
    spans = zip(answers, starts, [*starts[1:], count], strict=True)
    return np.array([[at + 1, *row] for rows, start, end in spans for at in range(start, end) for row in rows])


def interpolated(answers: list[Rows], asked: list[int]) -> Rows:
    rows = np.array([[index + 1, *row] for index, answer in zip(asked, answers, strict=True) for row in answer])
    paths = []
    for known in (rows[rows[:, 1] == id] for id in np.unique(rows.reshape(-1, 6)[:, 1])):
        frames = np.arange(known[0, 0], known[-1, 0] + 1)
        paths += np.column_stack([np.interp(frames, known[:, 0], column) for column in known.T]).tolist()
    return np.array(paths)


def contenders(
    phrase: str, frames: list[RawFrame], rate: float, detect: Detect, threshold: float, latency: float | None
) -> Iterator[tuple[str, Rows]]:
    size, times = (frames[0].width, frames[0].height), [index / rate for index in range(len(frames))]
    if latency is None:
        asked = arrivals = list(range(0, len(frames), max(1, round(rate / 5))))
        recorded = (
            RecordedFrame(frame, round(index / rate * 1e9), detect(index) if index in asked else None)
            for index, frame in enumerate(frames)
        )
        ours = Recording(recorded, Locate(phrase), threshold)
    else:
        asked, arrivals = map(list, zip(*schedule(times, latency), strict=True))
        ours = replay(times, frames.__getitem__, detect, latency, phrase, threshold)
    yield "ours", rows_of(ours, *size)
    yield "ByteTrack, stock", held(byte_track(asked, detect, size, rate), arrivals, len(frames))
    fitted = byte_track(
        asked, detect, size, rate, track_activation_threshold=threshold, high_conf_det_threshold=threshold
    )
    yield "at our threshold", held(fitted, arrivals, len(frames))
    if latency is None:
        yield "and interpolated", interpolated(fitted, asked)


def main() -> None:
    parser = flags_of(__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--model", default="smolvlm-256m")
    parser.add_argument("--latency", type=float, help="seconds an answer; without it, a job")
    parser.add_argument("--partly-labelled", nargs="+", default=[], metavar="CLIP", help="as for `eval`")
    arguments = parser.parse_args()
    engine, folder = cache(lambda: Engine(arguments.model)), arguments.cache / arguments.model
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "threshold").exists():
        (folder / "threshold").write_text(str(engine().info()["default_threshold"]))
    threshold, table = float((folder / "threshold").read_text()), []
    for clip in map(read_clip, clip_folders(arguments.clips)):
        clip = dataclasses.replace(clip, exhaustive=clip.exhaustive and clip.name not in arguments.partly_labelled)
        frames, rate = read_video(clip)
        detect = cached_detector(folder / f"{clip.name}.jsonl", clip, frames, engine)
        runs = dict(contenders(clip.phrase, frames, rate, detect, threshold, arguments.latency))
        if not table:
            print(f"{'IDF1, HOTA':16}", *(f"{name:>17}" for name in runs))
        scores = [score(clip, rows.reshape(-1, 6), len(frames)) for rows in runs.values()]
        table.append([(figures["idf1"], figures["hota"]) for figures in scores])
        print(f"{clip.name:16}", *(f"{idf1:11.1f} {hota:5.1f}" for idf1, hota in table[-1]), flush=True)
    print(f"{'mean':16}", *(f"{idf1:11.1f} {hota:5.1f}" for idf1, hota in np.mean(table, axis=0)))


if __name__ == "__main__":
    main()
