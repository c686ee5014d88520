"""Every Nth frame of a video."""

import math
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import av
import numpy as np

from vision_decode.errors import InvalidRequest
from vision_decode.images import RawFrame
from vision_decode.jobs.inputs.base import Entry, Origin, fingerprint_of, frame_name, unreadable


class Video:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        try:
            self._fingerprint = fingerprint_of(origin.path)
            # A playlist under a video's name must not make us fetch anything.
            self._container = av.open(
                str(origin.path), options={"protocol_whitelist": "file"}, metadata_errors="ignore"
            )
        except (av.FFmpegError, OSError) as error:
            raise InvalidRequest(f"cannot read the video {origin.path}: {error.strerror}") from None
        if not self._container.streams.video:
            self.close()
            raise InvalidRequest(f"{origin.path} has no video stream")
        self._stream = self._container.streams.video[0]
        self._rate = float(self._stream.average_rate or self._stream.guessed_rate or 25)
        frames = self._stream.frames or round((self._container.duration or 0) / av.time_base * self._rate)
        self.count: int | None = math.ceil(frames / origin.every) or None

    def entries(self) -> Generator[Entry, None, None]:
        index, first_time, damaged_at = 0, None, None
        for frame in self._frames():
            if isinstance(frame, str):
                if damaged_at != index:
                    cause = f"{self._origin.path} is damaged before frame {index}: {frame}"
                    yield unreadable(frame_name(index, "damaged"), cause)
                damaged_at = index
                continue
            time = index / self._rate if frame.pts is None else frame.time
            first_time = time if first_time is None else first_time
            if index % self._origin.every == 0:
                yield Entry(frame_name(index, f"{time - first_time:.3f}"), self._fingerprint, partial(_upright, frame))
            index += 1
        if not index and damaged_at is None:
            raise InvalidRequest(f"found no frames in {self._origin.path}")

    def close(self) -> None:
        self._container.close()

    def _frames(self) -> Iterator[Any]:
        """Each frame, or why some are missing. A bad packet costs only the frames that depend on it."""
        packets = 0
        try:
            for packet in self._container.demux(self._stream):
                packets += packet.size > 0
                try:
                    yield from packet.decode()
                except av.FFmpegError as error:
                    yield str(error.strerror)
        except av.FFmpegError as error:
            yield str(error.strerror)
        # Only these count exactly, and an edit list may hide a few frames at the end.
        if "mp4" in self._container.format.name and packets < 0.9 * self._stream.frames:
            yield f"it ends after {packets} of its {self._stream.frames} frames"


def _upright(frame: Any) -> RawFrame:
    """A phone stores its frames as the sensor lay, with the turn that a player must give them."""
    pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
    return RawFrame(pixels.tobytes(), pixels.shape[1], pixels.shape[0])
