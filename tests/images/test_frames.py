import array

import numpy as np
import pytest

from tests.images.forms import distance, seen
from vision_decode import InvalidRequest, RawFrame
from vision_decode.images import ENCODINGS, EncodedImage, cache_key, decode, read_source

ALIASES = {"yuv422": "uyvy", "yuv422_yuy2": "yuyv", "yuy2": "yuyv", "8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8"}
ALIASES |= {"16UC3": "bgr16", "16UC4": "bgra16"}


def captured(rgb, encoding, padding):
    """What a camera would send, from each encoding's definition."""
    name = ALIASES.get(encoding, encoding)
    height, width, _ = rgb.shape
    r, g, b = rgb.transpose(2, 0, 1).astype(float)
    luma = 0.299 * r + 0.587 * g + 0.114 * b
    y, u, v = 16 + luma * 219 / 255, 128 + (b - luma) / 1.772 * 224 / 255, 128 + (r - luma) / 1.402 * 224 / 255
    channels = {"r": r, "g": g, "b": b, "a": 0 * r}
    if name.startswith("mono"):
        planes = [g]
    elif name.startswith("bayer"):
        planes = [np.empty_like(r)]
        for cell, colour in enumerate(name[6:10]):
            planes[0][cell // 2 :: 2, cell % 2 :: 2] = channels[colour][cell // 2 :: 2, cell % 2 :: 2]
    elif name == "yuyv":
        planes = [np.dstack([y[:, ::2], u[:, ::2], y[:, 1::2], v[:, ::2]])]
    elif name == "uyvy":
        planes = [np.dstack([u[:, ::2], y[:, ::2], v[:, ::2], y[:, 1::2]])]
    elif name.startswith("nv"):
        planes = [y, np.dstack([v, u])[::2, ::2] if name == "nv21" else np.dstack([u, v])]
        planes[1] = planes[1][::2, ::2] if name == "nv12" else planes[1]
    else:
        planes = [np.dstack([channels[letter] for letter in name.rstrip("816")])]
    planes = [(p * 256 + 90).astype("<u2") if name.endswith("16") else p.round().astype(np.uint8) for p in planes]
    row = planes[0][0].nbytes
    data = b"".join(line.tobytes() + b"\xee" * (padding * line.nbytes // row) for plane in planes for line in plane)
    return RawFrame(data, width, height, encoding, row + padding if padding else 0)


@pytest.mark.parametrize("padding", [0, 13])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_shows_the_scene(photo, encoding, padding):
    rgb = np.asarray(photo)
    name = ALIASES.get(encoding, encoding)
    expected = rgb[..., [1, 1, 1]] if name.startswith("mono") else rgb
    exact = name.startswith(("mono", "rgb", "bgr"))
    assert distance(seen(captured(rgb, encoding, padding)), expected) <= (0 if exact else 4)


@pytest.mark.parametrize(
    ("yuv", "rgb"),
    [
        ((16, 128, 128), (0, 0, 0)),
        ((235, 128, 128), (255, 255, 255)),
        ((81, 90, 240), (255, 0, 0)),
        ((145, 54, 34), (0, 255, 0)),
        ((41, 240, 110), (0, 0, 255)),
    ],
)
def test_yuv_colour_bars_have_their_bt601_colours(yuv, rgb):
    y, u, v = yuv
    assert np.abs(seen(RawFrame(bytes([y, u, y, v]), 2, 1, "yuyv")) - np.array(rgb)).max() <= 1


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
@pytest.mark.parametrize("shape", [(2, 2), (5, 7)])
def test_a_flat_colour_survives_demosaicing_to_the_edges(pattern, shape):
    flat = np.full((*shape, 3), (250, 120, 30), np.uint8)
    assert np.array_equal(seen(captured(flat, f"bayer_{pattern}8", 0)), flat)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_sensors_low_bits_are_not_read_as_black(bits):
    samples = np.array([0, 2 ** (bits - 1), 2**bits - 1], "<u2")
    assert seen(RawFrame(samples.tobytes(), 3, 1, "mono16"))[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize("cut", [0, 13])
def test_a_641_wide_bgr8_frame_with_a_stride_of_1936_is_exact_with_or_without_its_last_padding(cut):
    rgb = np.random.default_rng(0).integers(0, 256, (48, 641, 3), np.uint8)
    rows = np.zeros((48, 1936), np.uint8)
    rows[:, :1923] = rgb[..., ::-1].reshape(48, -1)
    assert np.array_equal(seen(RawFrame(rows.tobytes()[: rows.size - cut], 641, 48, "bgr8", 1936)), rgb)


@pytest.mark.parametrize("buffer", [bytearray(b"abc"), array.array("B", b"abc"), np.array([97, 98, 99], np.uint8)])
def test_a_drivers_buffer_is_copied(buffer):
    source = read_source(RawFrame(buffer, np.int64(1), np.uint32(1), "BGR8"))
    buffer[0] = 0
    assert cache_key(source) == cache_key(RawFrame(b"abc", 1, 1, "BGR8"))
    assert seen(source).tolist() == [[[99, 98, 97]]]


@pytest.mark.parametrize("take", [read_source, decode])
@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (RawFrame(bytes(8), 2, 2, "16UC1"), "16UC1 holds depth"),
        (RawFrame(bytes(16), 2, 2, "32FC1"), "32FC1 holds depth"),
        (RawFrame(bytes(12), 2, 2, "h264\n" * 900), "unknown. Use one of rgb8, bgr8"),
        (RawFrame(bytes(12), 2, 2, None), "must be a string"),
        (RawFrame(bytes(11), 2, 2), "has 11 bytes, but needs 12"),
        (RawFrame(bytes(13), 2, 2), "has 13 bytes, but needs 12"),
        (RawFrame(b"", 2, 2), "has 0 bytes"),
        (RawFrame(bytes(4), 2, 2, "nv21"), "has 4 bytes, but needs 6"),
        (RawFrame(bytes(12), 2, 2, "rgb8", 2), "stride of 2, but a row takes 6 bytes"),
        (RawFrame(bytes(12), 2, 2, "rgb8", -6), "stride must be from 0"),
        (RawFrame(b"", 0, 2), "width must be from 1"),
        (RawFrame(bytes(12), 2, 2.0), "height must be a whole number"),
        (RawFrame(bytes(6), 3, 1, "yuyv"), "even width"),
        (RawFrame(bytes(9), 2, 3, "nv12"), "even width and height"),
        (RawFrame(bytes(4), 4, 1, "bayer_rggb8"), "at least 2×2"),
        (RawFrame("abc", 1, 1), "must be bytes or a buffer, not str"),
    ],
)
def test_a_bad_frame_gets_one_short_line(take, frame, message):
    with pytest.raises(InvalidRequest, match=message) as refusal:
        take(frame)
    assert "\n" not in str(refusal.value)
    assert len(str(refusal.value)) < 600


def test_frames_obey_the_pixel_limit():
    with pytest.raises(InvalidRequest, match="the frame is 4×4"):
        decode(RawFrame(bytes(48), 4, 4), max_pixels=15)


def test_the_cache_key_covers_bytes_shape_encoding_and_stride_but_not_the_name():
    data = bytes(range(48))
    layouts = [(4, 4, "rgb8"), (4, 4, "bgr8"), (2, 8, "rgb8"), (8, 2, "rgb8"), (3, 4, "rgb8", 12), (3, 4, "rgb8", 13)]
    sources = [EncodedImage(data), RawFrame(data[::-1], 4, 4), *(RawFrame(data, *layout) for layout in layouts)]
    assert len({cache_key(source) for source in sources}) == len(sources)
    assert cache_key(EncodedImage(data, "a.png")) == cache_key(EncodedImage(data, "b.png"))
