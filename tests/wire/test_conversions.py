from hypothesis import given
from hypothesis import strategies as st

from vision_decode import Box, Detections, Extraction, InvalidRequest, Point, Points, RawFrame, Text
from vision_decode.images import EncodedImage
from vision_decode.requests import Caption, Extract, Locate, OutputFormat, Query, Request, Sampling
from vision_decode.wire.requests import read_request, write_request
from vision_decode.wire.results import read_result, write_result
from vision_decode.wire.status import write_details

fraction = st.floats(0, 1)
low, high = st.floats(0, 0.4), st.floats(0.5, 1)
words = st.text(min_size=1, max_size=8).filter(str.strip)
sampling = st.builds(
    Sampling, st.integers(1, 2**31 - 1), fraction, fraction, st.none() | st.integers(-(2**63), 2**63 - 1)
)
regions = {
    "phrases": st.lists(words, min_size=1, max_size=3),
    "max_objects": st.integers(1, 300),
    "threshold": st.none() | fraction,
    "roi": st.none() | st.tuples(low, low, high, high) | st.lists(st.tuples(fraction, fraction), min_size=3),
    "distinct": st.booleans(),
    "tiles": st.integers(1, 8),
}
tasks = st.one_of(
    st.builds(Locate, min_size=st.none() | st.tuples(low, low), max_size=st.none() | st.tuples(high, high), **regions),
    st.builds(Locate, sized=st.just(False), **regions),
    st.builds(Query, words, sampling),
    st.builds(Caption, st.just("long"), sampling),
    st.builds(Extract, st.builds(OutputFormat, definition=st.text()), words, sampling),
)
images = st.builds(EncodedImage, st.binary(), words) | st.just(RawFrame(bytes(16), 2, 2, "bgr8", 8))
ending = st.sampled_from(["stop", "limit"]), st.integers(1, 10**5), st.integers(1, 10**5)
values = st.recursive(st.none() | st.integers() | fraction | st.text(), lambda inner: st.dictionaries(words, inner))
results = st.one_of(
    st.builds(Detections, st.lists(st.builds(Box, words, *[fraction] * 5)), *ending),
    st.builds(Points, st.lists(st.builds(Point, words, *[fraction] * 3)), *ending),
    st.builds(Text, st.text(), *ending),
    st.builds(Extraction, values, st.just(True), *ending, st.dictionaries(words, fraction)),
    st.builds(Extraction, st.none(), st.just(False), *ending),
)


def sent(message):
    return type(message).FromString(message.SerializeToString())


@given(images, tasks)
def test_a_request_crosses_the_wire_unchanged(image, task):
    assert read_request(sent(write_request(Request(image, task)))) == Request(image, task)


@given(results)
def test_a_result_crosses_the_wire_unchanged(result):
    assert read_result(sent(write_result(result))) == result


def test_a_long_error_keeps_its_start_and_its_way_out():
    details = write_details(InvalidRequest("the schema " + "é\n\udc80" * 5000 + " Shorten it."))
    assert details.startswith("the schema é")
    assert details.endswith("Shorten it.")
    assert len(details.encode()) <= 1000
