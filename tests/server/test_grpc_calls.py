"""What a client sees that was generated from the proto, and so checks nothing itself."""

import grpc
import pytest

from tests.fakes.hash_model import picture
from tests.server.serving import PATIENCE, becomes_idle, serving
from vision_decode.wire import MAX_MESSAGE_BYTES
from vision_decode.wire.generated import vision_pb2 as pb
from vision_decode.wire.results import read_result

IMAGE = pb.Image(raw=pb.RawFrame(data=picture(0).tobytes(), width=32, height=24, encoding="rgb8"))


@pytest.fixture(scope="module")
def served():
    with serving() as served:
        yield served


def detect(image=IMAGE, phrases=("cup",), **fields):
    return "Detect", pb.DetectRequest(image=image, phrases=phrases, **fields).SerializeToString()


def test_fields_left_out_take_the_librarys_defaults(served):
    stub, engine, image = served.stub, served.engine, picture(0)
    assert read_result(stub.Detect(pb.DetectRequest(image=IMAGE, phrases=["a"]))) == engine.detect(image, "a")
    assert read_result(stub.Point(pb.PointRequest(image=IMAGE, phrases=["a"]))) == engine.point(image, "a")
    assert read_result(stub.Query(pb.QueryRequest(image=IMAGE, question="a"))) == engine.query(image, "a")
    assert read_result(stub.Caption(pb.CaptionRequest(image=IMAGE))) == engine.caption(image)


BAD = {
    "no image": detect(None),
    "is empty (0 bytes)": detect(pb.Image(encoded=b"")),
    "not an image": detect(pb.Image(encoded=b"junk", name="é\n" * 50_000)),
    "has 1 bytes": detect(pb.Image(raw=pb.RawFrame(data=b"x", width=9, height=9, encoding="rgb8"))),
    "0 phrases": detect(phrases=[]),
    "a phrase is empty": detect(phrases=[" "]),
    "the limit is 200": detect(phrases=["x" * 100_000]),
    "max_objects is 0": detect(max_objects=0),
    "threshold is nan": detect(threshold=float("nan")),
    "reversed": detect(roi=pb.Roi(rectangle=pb.Rectangle(x_min=0.9, x_max=0.1, y_max=1))),
    "roi is": detect(roi=pb.Roi(polygon=pb.Polygon())),
    "not a valid vision_decode_server.v1.DetectRequest": ("Detect", b"\xff\xff\xff"),
    "question is empty": ("StreamQuery", pb.QueryRequest(image=IMAGE).SerializeToString()),
    "length is 'epic'": ("Caption", pb.CaptionRequest(image=IMAGE, length="epic").SerializeToString()),
    "no output type": ("Extract", pb.ExtractRequest(image=IMAGE).SerializeToString()),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input_gets_one_clear_line_and_the_server_goes_on(served, words):
    method, message = BAD[words]
    with pytest.raises(grpc.RpcError) as caught:
        list(served.channel.unary_stream(f"/vision_decode_server.v1.Vision/{method}")(message, timeout=PATIENCE))
    details = caught.value.details()
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert words in details
    assert "\n" not in details
    assert len(details.encode()) <= 1000
    assert served.client.detect(picture(0), "cup") == served.engine.detect(picture(0), "cup")
    becomes_idle(served)


def test_a_message_over_the_limit_is_refused_and_holds_nothing(served):
    with pytest.raises(grpc.RpcError) as caught:
        served.stub.Caption(pb.CaptionRequest(image=pb.Image(encoded=bytes(MAX_MESSAGE_BYTES))), timeout=PATIENCE)
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    becomes_idle(served)
