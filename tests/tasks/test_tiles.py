import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from tests.fakes.hash_model import HashModel, picture
from vision_decode import Box, Engine, InvalidRequest
from vision_decode.evaluation.boxes import matches
from vision_decode.geometry.boxes import WHOLE
from vision_decode.tasks.tiles import merge, windows_of

LEFT, RIGHT = (0.0, 0.0, 0.6, 1.0), (0.4, 0.0, 1.0, 1.0)


def seen(window, score, corners):
    left, top, right, bottom = window
    origins, sides = (left, top) * 2, (right - left, bottom - top) * 2
    return Box("cup", score, *((value - o) / side for value, o, side in zip(corners, origins, sides, strict=True)))


@pytest.fixture(scope="module")
def engine():
    with Engine(HashModel(), "cpu") as engine:
        yield engine


@pytest.mark.parametrize(
    ("size", "tiles", "count"), [((640, 480), 2, 4), ((4000, 1000), 4, 4), ((1000, 4000), 8, 16), ((1, 900), 3, 3)]
)
def test_tiles_follow_the_shape_of_the_image_and_cover_it(size, tiles, count):
    windows = windows_of(*size, tiles)
    assert len(windows) == count
    for x in range(11):
        for y in range(11):
            assert any(left <= x / 10 <= right and top <= y / 10 <= bottom for left, top, right, bottom in windows)


def test_an_object_in_three_views_is_one_box_at_its_place():
    place = (0.45, 0.4, 0.55, 0.6)
    [box] = merge({window: [seen(window, score, place)] for window, score in ((WHOLE, 0.5), (LEFT, 0.7), (RIGHT, 0.9))})
    assert (box.score, *box.corners) == pytest.approx(((1.5 * 0.5 + 0.7 + 0.9) / 3.5, *place))


@pytest.mark.parametrize("short", [0, 0.04])
def test_the_part_of_an_object_that_a_tile_cuts_off_is_not_another(short):
    views = {
        WHOLE: [seen(WHOLE, 0.8, (0.1, 0.2, 0.9, 0.8))],
        LEFT: [seen(LEFT, 0.9, (0.1, 0.2, 0.6 - short, 0.8))],
        RIGHT: [seen(RIGHT, 0.9, (0.4 + short, 0.2, 0.9, 0.8))],
    }
    assert [(box.score, *box.corners) for box in merge(views)] == [
        pytest.approx(((1.5 * 0.8 + 2 * 0.9) / 3.5, 0.1, 0.2, 0.9, 0.8))
    ]


def cut_by_tiles(windows, objects):
    """Each tile boxes what it shows of each object, and the whole image shows nothing."""
    views = {WHOLE: []}
    for window in windows:
        parts = [(*map(max, corners[:2], window[:2]), *map(min, corners[2:], window[2:])) for corners in objects]
        views[window] = [seen(window, 0.9, part) for part in parts if part[0] < part[2] and part[1] < part[3]]
    return views


@pytest.mark.parametrize(
    "objects",
    [
        [(0.2, 0.40, 0.33, 0.45)],
        [(0.05, 0.1, 0.95, 0.15)],
        [(0.1, 0.1, 0.6, 0.15), (0.12, 0.16, 0.7, 0.2)],
        [(0.15, 0.15, 0.6, 0.6)],
    ],
    ids=["across one overlap", "across every tile", "two, one above the other", "across and down"],
)
def test_an_object_that_every_tile_cuts_is_joined(objects):
    found = merge(cut_by_tiles(windows_of(1000, 1000, 4), objects))
    assert sorted(box.corners for box in found) == [pytest.approx(corners) for corners in objects]
    assert min(box.score for box in found) > 0.5


def test_pieces_are_not_an_object_while_its_end_is_unseen():
    views = cut_by_tiles(windows_of(4000, 1000, 4)[:2], [(0.05, 0.1, 0.95, 0.3)])
    assert merge(views) == []


def test_a_tile_outweighs_the_whole_image_on_a_small_object_and_not_on_a_large_one():
    corner = (0.0, 0.0, 0.3, 0.3)
    small, large = (merge({WHOLE: [], corner: [seen(corner, 0.8, (0, 0, side, side))]}) for side in (0.02, 0.25))
    assert small[0].score > 0.7
    assert large[0].score < 0.4


@given(seed=st.integers(0, 99), tiles=st.integers(2, 3), most=st.integers(1, 4))
def test_limits_hold_for_the_merged_answer(engine, seed, tiles, most):
    found = engine.detect(picture(seed), ["a", "b"], most, 0.2, (0.2, 0.1, 0.9, 0.7), (0.03, 0.03), tiles=tiles)
    labels = [box.label for box in found.objects]
    assert labels == sorted(labels)
    assert max(labels.count("a"), labels.count("b")) <= most
    assert (found.finish == "limit") == (most in (labels.count("a"), labels.count("b")))
    for box in found.objects:
        assert 0.2 <= (box.x_min + box.x_max) / 2 <= 0.9
        assert 0.1 <= (box.y_min + box.y_max) / 2 <= 0.7
        assert min(box.x_max - box.x_min, box.y_max - box.y_min) >= 0.03
        assert box.score >= 0.2


def test_points_and_streams_give_the_same_objects_from_tiles_encoded_once(engine):
    before = engine.stats()["prefix_misses"]
    boxes = engine.detect(picture(200), "cup", tiles=2).objects
    points = engine.point(picture(200), "cup", tiles=2).points
    assert boxes
    assert [(p.x, p.y) for p in points] == [((b.x_min + b.x_max) / 2, (b.y_min + b.y_max) / 2) for b in boxes]
    assert list(engine.stream_detect(picture(200), "cup", tiles=2)) == boxes
    assert engine.stats()["prefix_misses"] - before == 5


def test_tiles_outside_the_roi_are_not_looked_at(engine):
    before = engine.stats()["prefix_misses"]
    engine.detect(picture(201), "cup", roi=(0, 0, 0.2, 0.2), tiles=2)
    assert engine.stats()["prefix_misses"] - before == 2


def test_an_image_of_one_pixel_can_be_tiled(engine):
    assert engine.detect(picture(0, (1, 1)), "cup", tiles=8).width == 1


@pytest.mark.parametrize("tiles", [0, 9, 1.5, True, "2"])
def test_a_bad_count_is_refused(engine, tiles):
    with pytest.raises(InvalidRequest, match="whole number from 1 to 8"):
        engine.detect(picture(0), "cup", tiles=tiles)


@pytest.mark.real_model
def test_tiles_find_a_small_cup_in_a_panorama(real_engine, photos):
    panorama = Image.new("RGB", (4000, 1000), "white")
    ImageDraw.Draw(panorama).rectangle((0, 700, 4000, 1000), "tan")
    panorama.paste(Image.open(photos / "coffee.jpg").resize((300, 200)), (2700, 550))
    cup = ((2700 + 0.28 * 300) / 4000, (550 + 0.04 * 200) / 1000, (2700 + 0.68 * 300) / 4000, (550 + 0.77 * 200) / 1000)
    for tiles in ("auto", 4):
        assert matches(real_engine.detect(panorama, "cup", tiles=tiles).objects[:1], [cup]) == [0]
