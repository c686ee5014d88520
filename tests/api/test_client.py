import enum
import io
import socket
import subprocess
import sys
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from vision_decode_server.server import Server
from vision_decode_server.settings import Settings

from tests.fakes.hash_model import picture
from tests.server.serving import PATIENCE, eventually, serving
from vision_decode import Client, DeadlineExceeded, InvalidRequest, RawFrame, Unavailable
from vision_decode.requests import Caption, Request
from vision_decode.results import Plan, PlanStep


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


COUNTS = {"type": "array", "items": {"type": "integer", "minimum": 2**52, "maximum": 2**52 + 9}, "minItems": 2}


@pytest.fixture(scope="module")
def served():
    with serving() as served:
        yield served


@pytest.mark.parametrize(
    ("method", "arguments", "options"),
    [
        ("detect", [["cup", "café"]], {"threshold": 0, "max_objects": 3, "distinct": False}),
        ("detect", ["cup"], {"threshold": 0, "roi": (0.1, 0.2, 0.7, 0.9), "min_size": (0.01, 0), "max_size": (1, 0.9)}),
        ("point", [["cup", "cat"]], {"threshold": 0, "roi": [(0, 0), (1, 0.1), (0.3, 1)]}),
        ("query", ["what is it?"], {"temperature": 0.7, "top_p": 0.9, "seed": 0}),
        ("caption", ["long"], {"max_tokens": 2}),
        ("extract", [Colour], {"prompt": "Which colour?"}),
        ("extract", [COUNTS], {}),
        ("extract", [COUNTS], {"max_tokens": 1}),
        ("extract", [{"type": "null"}], {}),
    ],
)
def test_client_and_engine_give_equal_results(served, method, arguments, options):
    for seed in range(3):
        remote = getattr(served.client, method)(picture(seed), *arguments, **options)
        assert remote == getattr(served.engine, method)(picture(seed), *arguments, **options)


def test_every_form_of_image_gets_the_engines_answer(served, photos):
    rng = np.random.default_rng(0)
    phone = io.BytesIO()
    Image.radial_gradient("L").resize((8000, 6000), Image.Resampling.NEAREST).save(phone, "JPEG")
    for image in (
        photos / "cat.jpg",
        phone.getvalue(),
        RawFrame(rng.bytes(1936 * 48), 641, 48, "bgr8", 1936),
        RawFrame(rng.bytes(1920 * 1080 * 3), 1920, 1080),
        np.asarray(picture(0).resize((4000, 3000), Image.Resampling.NEAREST)),  # more than a message holds
    ):
        assert served.client.query(image, "what?") == served.engine.query(image, "what?")


def test_client_and_engine_raise_the_same_errors(served, photos, tmp_path):
    (tmp_path / "cut.jpg").write_bytes((photos / "cat.jpg").read_bytes()[:2000])
    (tmp_path / "empty.png").touch()
    for kind, ask in (
        (InvalidRequest, lambda calls: calls.detect(tmp_path / "missing.jpg", "cup")),
        (InvalidRequest, lambda calls: calls.detect(tmp_path / "cut.jpg", "cup")),
        (InvalidRequest, lambda calls: calls.detect(tmp_path / "empty.png", "cup")),
        (InvalidRequest, lambda calls: calls.detect(b"junk", "cup")),
        (InvalidRequest, lambda calls: calls.detect(RawFrame(b"abc", -1, 1), "cup")),
        (InvalidRequest, lambda calls: calls.detect(picture(0), "cup", roi=[(0, 0), (0, 0.5), (0, 1)])),
        (InvalidRequest, lambda calls: calls.query(picture(0), "why ☃ " * 2000)),
        (InvalidRequest, lambda calls: calls.extract(picture(0), {"type": "no such type"})),
        (InvalidRequest, lambda calls: list(calls.stream_detect(b"junk", "cup"))),
        (DeadlineExceeded, lambda calls: calls.caption(picture(0), timeout=0)),
    ):
        with pytest.raises(kind) as local:
            ask(served.engine)
        with pytest.raises(kind) as remote:
            ask(served.client)
        assert str(remote.value) == str(local.value)


def test_a_timeout_that_has_passed_is_missed_even_if_the_answer_would_be_instant(served, monkeypatch):
    answered = Future()
    answered.set_result(served.engine.caption(picture(0)))
    monkeypatch.setattr(served.engine._driver, "start", lambda *_: answered)
    monkeypatch.setattr(served.client, "_stub", lambda _: SimpleNamespace(Caption=None, StreamCaption=None))
    for calls in (served.engine, served.client):
        with pytest.raises(DeadlineExceeded, match="timeout of 0 s"):
            calls.caption(picture(0), timeout=0)
        stream = calls.stream_caption(picture(0), timeout=0)
        with pytest.raises(DeadlineExceeded, match="timeout of 0 s"):
            list(stream)


def test_a_client_gets_the_engines_plan(served, monkeypatch):
    monkeypatch.setattr(served.engine, "plan", lambda asked: Plan([PlanStep("/a", "find", repr(asked), "all", 1)]))
    assert served.client.explain(Colour, "Which?") == served.engine.explain(Colour, "Which?")
    assert "red cup" in str(served.client.explain(phrase="red cup"))


def test_info_and_stats_hold_the_engines(served):
    info, stats = served.client.info(), served.client.stats()
    assert served.engine.info().items() <= info.items()
    assert (info["max_message_bytes"], info["max_queue"]) == (32 * 2**20, 128)
    assert served.engine.stats().keys() <= stats.keys()
    assert isinstance(stats["steps"], int)


@pytest.mark.parametrize(
    "address",
    ["", "50051", "localhost", "http://localhost:50051", "host:99999", None, "dns:///host", "unix:", "ipv4:1.2.3.4:5,"],
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(InvalidRequest, match="HOST:PORT"):
        Client(address)


def test_an_absent_server_is_unavailable_until_it_starts(served):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        client = Client(address)
        with pytest.raises(Unavailable, match=f"cannot reach {address}"):
            client.caption(picture(0))
    with client, Server(Settings(address)) as server:
        server.attach(served.engine)
        eventually(lambda: client.submit(Request(picture(0), Caption())).exception(PATIENCE) is None)


def test_closing_ends_waiting_calls_and_refuses_new_ones():
    with serving() as served:
        served.model.steps.shut()
        waiting, stream = served.client.submit(Request(picture(0), Caption())), served.client.stream_caption(picture(0))
        eventually(lambda: served.model.steps.waiting)
        served.client.close()
        for ask in (lambda: waiting.result(PATIENCE), lambda: list(stream), served.client.info):
            with pytest.raises(Unavailable, match="the client is closed"):
                ask()


def test_the_clients_need_only_grpc_protobuf_pillow_and_numpy(served, photos):
    script = """
import sys
before = set(sys.modules)
from vision_decode import AsyncClient, Client
with Client(sys.argv[1]) as client:
    client.detect(sys.argv[2], "cat")
    list(client.stream_caption(sys.argv[2]))
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""
    command = [sys.executable, "-c", script, served.server.address, photos / "cat.jpg"]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "grpc" in imported
    assert not imported & {"torch", "transformers", "tokenizers", "pydantic", "vision_decode_server"}
