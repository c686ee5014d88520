"""A server in the test's own process, on a model that the test can hold still."""

import contextlib
import threading
import time
from types import SimpleNamespace

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from vision_decode_server.server import Server
from vision_decode_server.settings import Settings

from tests.fakes.hash_model import HashModel
from vision_decode import Client, Engine
from vision_decode.wire.generated.vision_pb2_grpc import VisionStub

PATIENCE = 60  # seconds; only a failing test waits this long


class Gate:
    def __init__(self):
        self._changed = threading.Condition()
        self._passes = None  # None: open
        self.waiting = 0

    def shut(self, after=0):
        with self._changed:
            self._passes = after
            self._changed.notify_all()

    def open(self):
        self.shut(None)

    def enter(self):
        with self._changed:
            self.waiting += 1
            self._changed.wait_for(lambda: self._passes != 0)
            self.waiting -= 1
            if self._passes:
                self._passes -= 1


class GatedModel(HashModel):
    """`steps` holds the device, and `intake` holds the threads that prepare images 33 pixels wide."""

    def __init__(self, **options):
        super().__init__(**options)
        self.steps, self.intake = Gate(), Gate()

    def pixels(self, image):
        if image.width == 33:
            self.intake.enter()
        return super().pixels(image)

    def forward(self, batch):
        self.steps.enter()
        return super().forward(batch)


@contextlib.contextmanager
def serving(model=None, *, attach=True, engine_options=None, **settings):
    model = model or GatedModel()
    with (
        Engine(model, dtype="float32", **engine_options or {}) as engine,
        Server(Settings("127.0.0.1:0", **settings)) as server,
        Client(server.address, api_key=settings.get("api_key")) as client,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        try:
            if attach:
                server.attach(engine)
            yield SimpleNamespace(
                model=model, engine=engine, server=server, client=client, channel=channel, stub=VisionStub(channel)
            )
        finally:
            model.steps.open()
            model.intake.open()


def endless():
    """A model whose texts run to `max_tokens`."""
    return GatedModel(end_bias=-30)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def reading(served, name):
    return served.server.service.readings()[name]


def metric(served, name, **labels):
    return served.server.service.metrics.registry.get_sample_value(f"vision_decode_{name}", labels)


def is_idle(stats):
    held = ("queue_requests", "queue_bytes", "frame_streams", "waiting_sequences", "running_sequences")
    return not any(stats[name] for name in held) and stats["kv_pages_free"] == stats["kv_pages"]


def becomes_idle(served):
    eventually(lambda: is_idle(served.server.service.readings()))


def healthy(channel, name):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name), timeout=PATIENCE)
    return reply.status == health_pb2.HealthCheckResponse.SERVING
