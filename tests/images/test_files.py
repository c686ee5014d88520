import io
import struct
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from tests.images.forms import (
    COLOUR_FORMS,
    GREY_FORMS,
    distance,
    exif,
    heic,
    png,
    saved,
    seen,
    stored_as,
    swapped_profile,
    tiff,
)
from vision_decode import InvalidRequest, RawFrame
from vision_decode.images import EncodedImage, decode

FORMS = COLOUR_FORMS | GREY_FORMS


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_photo_shows_the_photo(photo, form):
    expected = photo.convert("L").convert("RGB") if form in GREY_FORMS else photo
    assert distance(seen(FORMS[form](photo)), expected) < 4


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIC", "float TIFF"])
def test_every_orientation_comes_out_upright(photo, format, orientation):
    stored = stored_as(np.asarray(photo), orientation)
    if format == "HEIC":
        data = heic(Image.fromarray(stored), exif=exif(orientation))
    elif format == "float TIFF":
        data = tiff(stored / 255, photometric="rgb", extratags=[(274, "H", 1, orientation)])
    else:
        data = saved(stored, format, exif=exif(orientation), **({"speed": 10} if format == "AVIF" else {}))
    picture = decode(EncodedImage(data))
    assert (picture.width, picture.height) == photo.size
    assert distance(picture.rgb, photo) < 6


def test_a_decoded_picture_saved_again_is_not_turned_or_recoloured_twice(photo):
    picture = decode(EncodedImage(saved(photo, "PNG", exif=exif(6), icc_profile=swapped_profile()))).rgb
    assert not picture.info
    assert np.array_equal(seen(saved(picture, "PNG")), picture)


@pytest.mark.parametrize("metadata", [{"icc_profile": b"junk" * 50}, {"exif": b"Exif\0\0junk"}, {"exif": exif(9)}])
def test_damaged_metadata_is_ignored(photo, metadata):
    assert np.array_equal(seen(saved(photo, "PNG", **metadata)), photo)


def test_a_profile_for_another_colour_space_is_ignored():
    assert seen(saved(Image.new("L", (1, 1), 77), "PNG", icc_profile=swapped_profile())).tolist() == [[[77] * 3]]


def icc_profile(device, space, connection, tag, body):
    d50 = 63190, 65536, 54061
    header = struct.pack(">I4xI4s4s4s12x4s28x3i48x", 144 + len(body), 2 << 24, device, space, connection, b"acsp", *d50)
    return header + struct.pack(">I4sII", 1, tag, 144, len(body)) + body


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_cmyk_goes_through_its_profile(format):
    # A press whose cyan ink is a neutral grey: the table holds L*, a*, b* at the 16 corners, cyan varying slowest.
    black = bytes([0, 128, 128])
    table = bytes([255, 128, 128]) + black * 7 + bytes([128, 128, 128]) + black * 7
    ramp, identity = bytes(range(256)), (np.eye(3) * 65536).astype(">i4").tobytes()
    lut = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + ramp * 4 + table + ramp * 3
    press = icc_profile(b"prtr", b"CMYK", b"Lab ", b"A2B0", lut)
    cyan = saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), format, icc_profile=press)
    assert distance(seen(cyan)[0, 0], [119] * 3) < 2  # L* = 50 in sRGB


def test_a_grey_profile_is_applied():
    linear = icc_profile(b"mntr", b"GRAY", b"XYZ ", b"kTRC", struct.pack(">4s4xIH2x", b"curv", 1, 256))
    levels = np.arange(256, dtype=np.uint8)[None]
    light = levels / 255
    srgb = 255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    assert np.abs(seen(saved(levels, "PNG", icc_profile=linear))[..., 0] - srgb).max() <= 1


@pytest.mark.parametrize(
    ("bits", "colour_type", "row", "clear", "second"),
    [
        (1, 0, "40", "0000", 255),
        (2, 0, "60", "0001", 170),
        (4, 0, "35", "0003", 85),
        (8, 0, "0709", "0007", 9),
        (16, 0, "8235 8234", "8235", 0),
        (8, 2, "010203 010101", "0001 0002 0003", 1),
        (16, 2, "1020 3040 5060 2020 2020 2020", "1020 3040 5060", 0x20),
        (16, 2, "0020 0020 0020 2020 2020 2020", "0020 0020 0020", 0x20),
    ],
)
def test_a_transparent_colour_shows_white_at_every_depth(bits, colour_type, row, clear, second):
    data = png(2, 1, bits, colour_type, [bytes.fromhex(row)], tRNS=bytes.fromhex(clear))
    assert seen(data).tolist() == [[[255] * 3, [second] * 3]]


@pytest.mark.parametrize(
    "write",
    [
        lambda grey: tiff((grey * 257).astype(">u2"), byteorder=">"),
        lambda grey: tiff((65535 - grey * 257).astype("<u2"), photometric="miniswhite"),
        lambda grey: tiff((grey * 0x01010101).astype(np.uint32)),
        lambda grey: tiff(grey.astype(np.float32)),
        lambda grey: tiff((grey / 255).astype(np.float16)),
        lambda grey: tiff(grey / 255, compression="zlib", tile=(16, 16)),
        lambda grey: tiff(grey.astype(np.uint8), bigtiff=True),
        lambda grey: tiff(grey.astype(np.uint8), bigtiff=True, byteorder=">"),
        lambda grey: tiff(np.stack([grey * 257] * 3).astype("<u2"), photometric="rgb", planarconfig="separate"),
        lambda grey: tiff(np.stack([grey / 255] * 3), photometric="rgb", planarconfig="separate"),
    ],
)
def test_tiffs_of_every_sample_type_show_the_same_ramp(write):
    grey = np.arange(256).reshape(8, 32)
    assert np.abs(seen(write(grey)) - grey[..., None]).max() <= 1


def test_a_12_bit_tiff_reaches_white():
    packed = np.frombuffer(bytes.fromhex("000800 fff400 0000"), "<u2")[None]
    data = tiff(packed).replace(struct.pack("<HHIH", 258, 3, 1, 16), struct.pack("<HHIH", 258, 3, 1, 12))
    assert seen(data)[0, :, 0].tolist() == [0, 128, 255, 64]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_a_file_of_several_pictures_shows_its_first(format):
    red, blue = Image.new("RGB", (16, 16), "red"), Image.new("RGB", (16, 16), "blue")
    assert distance(seen(saved(red, format, save_all=True, append_images=[blue])), red) < 3


@pytest.mark.parametrize("format", ["JPEG", "BMP"])
def test_shrinking_keeps_both_sides_large_enough_and_reports_the_original_size(photo, format):
    picture = decode(EncodedImage(saved(photo.resize((1203, 801)), format)), side=100)
    assert (picture.width, picture.height) == (1203, 801)
    assert 100 <= min(picture.rgb.size) < 400
    assert distance(picture.rgb.resize((48, 32)), photo.resize((48, 32))) < 4


def _claiming_400_megapixels():
    dot = Image.new("RGB", (1, 1))
    jpeg, bmp, gif = saved(dot, "JPEG"), saved(dot, "BMP"), saved(dot, "GIF")
    at = jpeg.index(b"\xff\xc0") + 5
    yield png(20000, 20000, 8, 2, [np.random.default_rng(0).bytes(20_000)])
    first_frame = struct.pack(">5I2H2B", 0, 20000, 20000, 0, 0, 1, 1, 1, 0)
    yield png(20000, 20000, 8, 6, [b""], acTL=struct.pack(">II", 1, 0), fcTL=first_frame)
    yield jpeg[:at] + struct.pack(">HH", 20000, 20000) + jpeg[at + 4 :]
    yield bmp[:18] + struct.pack("<II", 20000, 20000) + bmp[26:]
    yield gif[:6] + struct.pack("<HH", 20000, 20000) + gif[10:]
    for data in (tiff(np.zeros((1, 1), np.uint8)), tiff(np.zeros((1, 1)))):
        for tag in (256, 257, 278):
            data = data.replace(struct.pack("<HHII", tag, 4, 1, 1), struct.pack("<HHII", tag, 4, 1, 20000))
        yield data


@pytest.mark.parametrize(
    "data", list(_claiming_400_megapixels()), ids=["png", "apng", "jpeg", "bmp", "gif", "tif", "float"]
)
def test_a_file_that_claims_400_megapixels_is_refused_before_decoding(data, monkeypatch):
    for owner, name in ((ImageFile.ImageFile, "load"), (Image.core, "new"), (Image.core, "fill")):
        monkeypatch.setattr(owner, name, lambda *_: pytest.fail("pixels were allocated"))
    with pytest.raises(InvalidRequest, match=r"^scan is 20000×20000 \(400 megapixels\); the limit is 100\. Resize"):
        decode(EncodedImage(data, "scan"), side=512)


@pytest.mark.parametrize("form", COLOUR_FORMS)
def test_the_callers_pixel_limit_is_exact(photo, form):
    source = EncodedImage(COLOUR_FORMS[form](photo))
    assert decode(source, max_pixels=192 * 128).width == 192
    with pytest.raises(InvalidRequest, match="192×128"):
        decode(source, side=16, max_pixels=192 * 128 - 1)


@pytest.mark.parametrize("form", COLOUR_FORMS)
def test_pillows_own_limit_does_not_override_the_callers_and_still_holds_for_others(photo, form, monkeypatch):
    data = COLOUR_FORMS[form](photo)
    usual = seen(data)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(seen(data), usual)
    with pytest.raises(Image.DecompressionBombError):
        photo.crop((0, 0, 9, 9))


@pytest.mark.parametrize("form", FORMS)
def test_a_truncated_file_gets_one_line_and_nothing_else_is_printed(photo, form, capfd, recwarn, caplog):
    data = FORMS[form](photo)
    for length in (3, 10, 20, 40, 150, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(InvalidRequest, match=r"^cut\.img is (a truncated or damaged|not an image)[^\n]*\.$"):
            decode(EncodedImage(data[:length], "cut.img"), side=32)
    assert (capfd.readouterr().err, recwarn.list, caplog.text) == ("", [], "")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", COLOUR_FORMS)
def test_a_damaged_file_gives_a_picture_or_an_invalid_request(photo, form):
    whole = COLOUR_FORMS[form](photo.resize((32, 32)))

    @given(st.dictionaries(st.integers(0, min(len(whole), 700) - 1), st.integers(0, 255), min_size=1, max_size=4))
    def check(damage):
        data = bytes(damage.get(at, byte) for at, byte in enumerate(whole))
        try:
            outcome = decode(EncodedImage(data), max_pixels=100_000).rgb.mode
        except InvalidRequest as error:
            outcome = len(str(error).splitlines())
        assert outcome in ("RGB", 1)

    check()


def test_postscript_never_starts_a_program(photo, monkeypatch):
    data = saved(photo, "EPS")
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a program was started"))
    with pytest.raises(InvalidRequest, match="not an image in a supported format"):
        seen(data)
    with pytest.raises(InvalidRequest, match="can run another program"):
        seen(Image.open(io.BytesIO(data)))


@pytest.mark.parametrize(
    ("form", "module", "package"),
    [
        ("heic", "pi_heif", "pi-heif"),
        ("avif", "PIL.AvifImagePlugin", "pillow"),
        ("float", "tifffile", "tifffile"),
    ],
)
def test_a_missing_decoder_is_named(photo, form, module, package, monkeypatch):
    data = COLOUR_FORMS[form](photo)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InvalidRequest, match=f"pip install .*{package}`"):
        seen(data)


def test_decoding_changes_no_setting_of_pillow_and_imports_no_torch(photo):
    script = """
import sys
from PIL import Image, ImageFile, ImageOps
before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
from vision_decode.images import decode, read_source
source = read_source(sys.stdin.buffer.read())
assert not {"pi_heif", "tifffile", "cv2", "torch"} & set(sys.modules)
sys.modules["pillow_heif"] = None  # only the tests have it, to write files
assert decode(source).width == 192
assert (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES) == before and "HEIF" not in Image.OPEN
"""
    subprocess.run([sys.executable, "-c", script], input=heic(photo), check=True, timeout=120)


def _rgb_png(samples):
    return png(samples.shape[1], len(samples), 16, 2, [row.astype(">u2").tobytes() for row in samples])


@pytest.mark.parametrize(
    "store",
    [
        lambda counts: saved(counts, "PNG"),
        lambda counts: _rgb_png(np.dstack([counts] * 3)),
        lambda counts: tiff(counts),
        lambda counts: tiff(counts.astype(np.int32)),
        lambda counts: tiff(counts / np.float32(100)),  # kelvins
        lambda counts: counts,
        lambda counts: np.dstack([counts] * 3),
        lambda counts: RawFrame(counts.astype("<u2").tobytes(), *counts.shape[::-1], "mono16"),
    ],
)
def test_a_narrow_range_of_greys_is_stretched_in_spite_of_dead_and_hot_pixels(photo, store):
    grey = ImageOps.autocontrast(photo.convert("L"), cutoff=0.1)
    counts = 29000 + 6 * np.asarray(grey, np.uint16)
    counts[0, :3] = 0, 100, 65535
    assert distance(seen(store(counts)), grey.convert("RGB")) < 2


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize(
    "store",
    [
        _rgb_png,
        lambda rgb: tiff(rgb, photometric="rgb", compression="zlib"),
        lambda rgb: tiff(stored_as(rgb, 6), photometric="rgb", extratags=[(274, "H", 1, 6)]),
        lambda rgb: tiff(stored_as(rgb, 3), photometric="rgb", extratags=[(274, "H", 1, 3)]),
        lambda rgb: rgb,
        lambda rgb: RawFrame(np.dstack([rgb, rgb[..., 0] | 65535]).tobytes(), *rgb.shape[1::-1], "rgba16"),
    ],
)
def test_a_sensors_low_bits_keep_their_colours(photo, store, bits):
    assert np.array_equal(seen(store(np.asarray(photo, np.uint16) << (bits - 8))), photo)


def test_a_16_bit_picture_of_ordinary_contrast_is_not_stretched():
    greys = np.arange(60, 188).reshape(8, 16)
    assert np.array_equal(seen(saved((greys * 257).astype(np.uint16), "PNG"))[..., 0], greys)


def test_the_narrow_thermal_picture_looks_like_its_control(shared):
    folder = shared / "cases/files/thermal-16bit"
    assert distance(seen(folder / "narrow.png"), seen(folder / "control.png")) < 4
