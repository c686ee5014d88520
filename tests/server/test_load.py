from concurrent.futures import ThreadPoolExecutor

import pytest
from vision_decode_server import call, intake

from tests.fakes.hash_model import picture
from tests.server.serving import PATIENCE, becomes_idle, endless, eventually, metric, reading, serving
from vision_decode import Client, DeadlineExceeded, InvalidRequest, Unavailable
from vision_decode.requests import Query, Request, Sampling
from vision_decode.wire.requests import write_request

IMAGE_BYTES = 32 * 24 * 3


def question(seed, tokens=8, width=32):
    return Request(picture(seed, (width, 24)), Query("what?", Sampling(tokens)))


def test_a_full_queue_refuses_while_the_engine_is_held_and_keeps_what_it_accepted():
    with serving(max_queue=3) as served:
        served.model.steps.shut()
        accepted = [served.client.submit(question(seed)) for seed in range(3)]
        eventually(lambda: reading(served, "queue_requests") == 3)
        with pytest.raises(Unavailable, match=r"holds 3 requests.*--max-queue"):
            served.client.run(question(3))
        served.model.steps.open()
        assert [answer.result(PATIENCE) for answer in accepted] == [served.engine.run(question(n)) for n in range(3)]
        assert served.client.run(question(3)) == served.engine.run(question(3))
        assert metric(served, "requests_total", task="query", status="unavailable") == 1


def test_the_queue_is_bounded_in_bytes():
    with serving(max_queue_bytes=2 * IMAGE_BYTES + 1) as served:
        served.model.steps.shut()
        accepted = [served.client.submit(question(seed)) for seed in range(2)]
        eventually(lambda: reading(served, "queue_bytes") == 2 * IMAGE_BYTES)
        with pytest.raises(Unavailable, match="--max-queue-bytes"):
            served.client.run(question(2))
        with pytest.raises(InvalidRequest, match="whole queue"):  # waiting would not help this one
            served.client.run(question(2, width=320))
        served.model.steps.open()
        assert all(answer.result(PATIENCE).width == 32 for answer in accepted)
        becomes_idle(served)


def test_a_request_whose_deadline_passes_in_the_queue_never_reaches_the_model():
    with serving() as served:
        served.model.intake.shut()
        ahead = [served.client.submit(question(seed, width=33)) for seed in range(intake._THREADS)]
        eventually(lambda: served.model.intake.waiting == len(ahead))
        encodes = served.model.encodes
        with pytest.raises(DeadlineExceeded, match=r"timeout of 0\.3 s"):
            served.client.run(question(99), 0.3)
        eventually(lambda: reading(served, "queue_requests") == len(ahead))
        served.model.intake.open()
        for answer in ahead:
            answer.result(PATIENCE)
        becomes_idle(served)
        assert served.model.encodes == encodes + len(ahead)


@pytest.mark.parametrize("ending", ["deadline", "cancel", "disconnect"])
def test_a_call_that_ends_early_stops_decoding_and_frees_everything(ending):
    with serving(endless()) as served, Client(served.server.address) as client:
        served.model.steps.shut(after=3)
        answer = client.submit(question(0, tokens=900), timeout=1.5 if ending == "deadline" else None)
        if ending == "deadline":
            assert isinstance(answer.exception(PATIENCE), DeadlineExceeded)
        else:
            eventually(lambda: served.model.steps.waiting)
            answer.cancel() if ending == "cancel" else client.close()
        eventually(lambda: reading(served, "queue_requests") == 0)
        served.model.steps.open()
        becomes_idle(served)
        assert reading(served, "steps") < 30


def test_a_request_cancelled_while_its_image_decodes_counts_until_the_decode_ends():
    with serving(endless()) as served:
        served.model.intake.shut()
        answer = served.client.submit(question(0, tokens=900, width=33))
        eventually(lambda: served.model.intake.waiting)
        answer.cancel()
        eventually(lambda: metric(served, "requests_total", task="query", status="cancelled"))
        assert reading(served, "queue_requests") == 1
        served.model.intake.open()
        becomes_idle(served)
        assert reading(served, "steps") < 900


def test_a_reader_that_never_reads_holds_no_place_and_no_kv():
    with serving(endless(), max_queue=1) as served:
        unread = served.stub.StreamQuery(write_request(question(0, tokens=200)))
        eventually(lambda: reading(served, "steps") >= 200)
        becomes_idle(served)
        assert served.client.run(question(1)) == served.engine.run(question(1))
        assert "".join(event.chunk for event in unread) == served.engine.run(question(0, tokens=200)).text


def test_a_sender_that_stalls_loses_its_place(monkeypatch):
    monkeypatch.setattr(call, "RECEIVE_SECONDS", 0.1)
    with serving(max_queue=1) as served:

        def nothing():
            served.model.intake.enter()
            yield b""

        served.model.intake.shut()
        stalled = served.channel.stream_unary("/vision_decode_server.v1.Vision/Query").future(nothing())
        assert "did not arrive" in stalled.exception(PATIENCE).details()
        becomes_idle(served)


def test_concurrent_calls_share_a_batch_and_get_their_own_answers():
    with serving(endless()) as served, ThreadPoolExecutor(8) as pool:
        served.model.steps.shut()
        answers = [pool.submit(served.client.run, question(seed, 40)) for seed in range(8)]
        eventually(lambda: metric(served, "stage_seconds_count", task="query", stage="intake") == 8)
        served.model.steps.open()
        results = [answer.result() for answer in answers]
        assert metric(served, "batch_size") > 2
        assert results == [served.engine.run(question(seed, 40)) for seed in range(8)]
