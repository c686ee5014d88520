"""`Client`: a model on a server, behind the same methods as `Engine`."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from typing import Any

import grpc

from vision_decode.api.calls import Calls, OnEvent
from vision_decode.api.frame_stream import FrameStream, frames_task
from vision_decode.errors import Unavailable, VisionDecodeError, missed
from vision_decode.requests import Explain, Locate, Phrases, Request, checked_timeout, name_of
from vision_decode.results import Event, Plan, Result
from vision_decode.wire import MAX_MESSAGE_BYTES, access
from vision_decode.wire.generated import vision_pb2 as pb
from vision_decode.wire.generated.vision_pb2_grpc import VisionStub
from vision_decode.wire.requests import write_explain, write_request
from vision_decode.wire.results import fields_of, read_event, read_plan, read_result
from vision_decode.wire.status import read_error

_CLOSED = "the client is closed"
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # gRPC's own wait between attempts grows to two minutes, which would hide a restarted server.
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.dns_min_time_between_resolutions_ms", 2000),
    # Without pings, a call to a server that froze or lost power waits for ever. Servers allow one in five seconds.
    ("grpc.keepalive_time_ms", 6000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),  # newer releases of gRPC heed only this one
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 10_000),  # despite its name, the time that an attempt to connect may take
)
_ANY_REPLICA: dict[str, Any] = {"loadBalancingConfig": [{"round_robin": {}}]}
_READY_REPLICAS = {**_ANY_REPLICA, "healthCheckConfig": {"serviceName": "ready"}}
_FIRST_HEALTH_SECONDS = 1.0
_UNDECIDED = (grpc.ChannelConnectivity.IDLE.value[0], grpc.ChannelConnectivity.CONNECTING.value[0])
_MODEL_FIELDS = ("model", "finder", "segmenter", "head", "input_size", "max_crops")


class Client(Calls):
    """Thread-safe. It connects on the first call, and again after the server restarts.

    `address` is HOST:PORT, or a target of gRPC's: `dns:///`, `ipv4:`, `ipv6:` or `unix:`. If it stands for several
    servers, calls take turns among those that are ready.
    `tls` trusts the public authorities. `tls_ca` is a PEM file to trust instead, and implies `tls`.
    """

    def __init__(
        self,
        address: str,
        *,
        api_key: str | None = None,
        tls: bool = False,
        tls_ca: str | os.PathLike[str] | None = None,
    ) -> None:
        target, proxied = access.target_of(address)
        if api_key:
            access.check_key(api_key)
        trusted = access.read_certificates(tls_ca) if tls_ca else None

        def open_channel(config: Mapping[str, Any]) -> grpc.Channel:
            own: Any = ("grpc.enable_http_proxy", int(proxied)), ("grpc.service_config", json.dumps(config))
            if access.socket_path(address):  # or a certificate would have to name the socket's path
                own += (("grpc.default_authority", "localhost"),)
            if tls or tls_ca:
                return grpc.secure_channel(target, grpc.ssl_channel_credentials(trusted), _CHANNEL_OPTIONS + own)
            return grpc.insecure_channel(target, _CHANNEL_OPTIONS + own)

        self._channels = open_channel(_READY_REPLICAS), open_channel(_ANY_REPLICA)
        self._ready_replicas, self._any_replica = map(VisionStub, self._channels)
        self._address, self._closed = address, False
        self._metadata = {"authorization": f"Bearer {api_key}"} if api_key else {}

    def close(self) -> None:
        """Calls that are still waiting raise `Unavailable`."""
        self._closed = True
        for channel in self._channels:
            channel.close()

    def keep_to_model(self, info: Mapping[str, Any]) -> None:
        """From now on, a replica whose model is not that of `info` refuses our calls. Internal."""
        self._metadata[access.EXPECTED_MODEL] = json.dumps({name: info[name] for name in _MODEL_FIELDS if name in info})

    def info(self, *, timeout: float | None = None) -> dict[str, Any]:
        """The model that answers, its limits and the server's."""
        return fields_of(self._call("GetInfo", pb.InfoRequest(), checked_timeout(timeout)))

    def stats(self, *, timeout: float | None = None) -> dict[str, float]:
        """The engine's counters, and what the server's queue holds now."""
        message = self._call("GetStats", pb.StatsRequest(), checked_timeout(timeout))
        return {name: int(value) if value.is_integer() else value for name, value in sorted(message.values.items())}

    def stream_frames(self, /, phrases: Phrases, *limits: Any, points: bool = False, **options: Any) -> FrameStream:
        """`detect` with its options, or with `points` `point`, for a camera: the newest frame wins, and goes first."""
        return self.open_frames(frames_task(phrases, *limits, points=points, **options))

    def open_frames(self, task: Locate) -> FrameStream:
        """Internal."""
        return FrameStream(
            task,
            lambda messages: self._call("StreamFrames", messages, None),
            lambda error: self._explain(error, None),
        )

    def plan(self, asked: Explain) -> Plan:
        return read_plan(self._call("Explain", write_explain(asked), None))

    def submit(self, request: Request, on_event: OnEvent = None, *, timeout: float | None = None) -> Future[Result]:
        message, rpc = write_request(request), name_of(request.task).title()
        answer: Future[Result] = Future()
        if on_event is None or not hasattr(self._any_replica, "Stream" + rpc):
            call = self._call(rpc, message, timeout, future=True)
            call.add_done_callback(lambda _: self._settle(answer, lambda: read_result(call.result()), timeout))
        else:
            call = self._call("Stream" + rpc, message, timeout)
            arguments = (answer, lambda: _relay(call, on_event), timeout)
            threading.Thread(target=self._settle, args=arguments, name="vision-decode-stream", daemon=True).start()
        answer.add_done_callback(lambda _: call.cancel())
        return answer

    def _stub(self, seconds: float) -> VisionStub:
        """If no replica is ready, any is asked: it says why in its own words, and a full one still takes a camera."""
        # The public way to read this state, `subscribe`, keeps a thread polling for as long as the channel lives.
        core, deadline = self._channels[0]._channel, time.time() + seconds  # type: ignore[attr-defined]
        while (state := core.check_connectivity_state(True)) in _UNDECIDED and time.time() < deadline:
            core.watch_connectivity_state(state, deadline)
        return self._ready_replicas if state == grpc.ChannelConnectivity.READY.value[0] else self._any_replica

    def _call(self, rpc: str, message: object, timeout: float | None, *, future: bool = False) -> Any:
        started = time.monotonic()
        try:
            patience = _FIRST_HEALTH_SECONDS if timeout is None else min(_FIRST_HEALTH_SECONDS, timeout / 2)
            method = getattr(self._stub(patience), rpc)
            left = None
            if timeout is not None and (left := timeout - (time.monotonic() - started)) <= 0:
                raise missed(timeout)  # gRPC would send it all the same, and a quick answer could beat its timer
            return (method.future if future else method)(message, timeout=left, metadata=[*self._metadata.items()])
        except grpc.RpcError as error:
            raise self._explain(error, timeout) from None
        except ValueError:
            if self._closed:
                raise Unavailable(_CLOSED) from None
            raise

    def _settle(self, answer: Future[Result], outcome: Callable[[], Result], timeout: float | None) -> None:
        with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
            try:
                answer.set_result(outcome())
            except grpc.RpcError as error:
                answer.set_exception(self._explain(error, timeout))
            except Exception as error:
                answer.set_exception(Unavailable(_CLOSED) if self._closed else error)

    def _explain(self, error: grpc.RpcError, timeout: float | None) -> VisionDecodeError:
        return Unavailable(_CLOSED) if self._closed else read_error(error, self._address, timeout)


def _relay(messages: Iterator[Any], on_event: Callable[[Event], None]) -> Result:
    result = None
    for item in map(read_event, messages):
        if isinstance(item, Event):
            on_event(item)
        else:
            result = item
    if result is None:
        raise VisionDecodeError("the server ended the stream with no result")
    return result
