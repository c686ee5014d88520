import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from tests.fakes.red_detector import RedDetector
from vision_decode import Box, Engine
from vision_decode.cli.main import main
from vision_decode.device.passes import Pass
from vision_decode.requests import Extract, Locate, OutputFormat, Request
from vision_decode.tasks.tiles import closer_looks
from vision_decode.wire.requests import read_task, write_task

SMALL = [(0.1, 0.1, 0.15, 0.16), (0.8, 0.1, 0.85, 0.16), (0.1, 0.8, 0.15, 0.86), (0.8, 0.8, 0.85, 0.86)]
CROWD = [(x, y, x + 0.05, y + 0.06) for x in (0.1, 0.36, 0.59, 0.8) for y in (0.1, 0.47, 0.8)]
LARGE = (0.3, 0.3, 0.7, 0.7)


class ShortSighted(RedDetector):
    """It boxes each red patch, and doubts one that is under a tenth of what it is shown."""

    def __init__(self):
        super().__init__()
        self.info = replace(self.info, image_side=200, closer=self, closer_above=200**2)

    def find(self, picture, phrases):
        self.sizes.append(picture.size)
        patches = cv2.connectedComponentsWithStats((np.asarray(picture)[..., 1] < 128).astype(np.uint8))[2][1:, :4]
        starts, sides = (torch.tensor(patches) / torch.tensor(picture.size * 2)).chunk(2, dim=1)
        corners, scores = torch.cat([starts, starts + sides], dim=1), torch.where(sides.amin(1) > 0.1, 0.9, 0.2)
        return Pass(lambda: (corners.expand(len(phrases), -1, -1), scores.expand(len(phrases), -1)))


def photo(objects, size=(800, 600)):
    image = Image.new("RGB", size, "white")
    for corners in objects:
        ImageDraw.Draw(image).rectangle([value * side for value, side in zip(corners, size * 2, strict=True)], "red")
    return image


@pytest.fixture
def looking():
    with Engine(finder := ShortSighted(), "cpu") as engine:
        yield engine, finder.sizes


@pytest.mark.parametrize(
    ("objects", "looks"),
    [([], 1), ([LARGE], 1), ([LARGE, SMALL[0]], 2), (SMALL[:3], 4), (SMALL, 5), (CROWD, 13)],
    ids=["nothing", "one large", "one small", "three small", "four corners", "a crowd"],
)
def test_small_objects_are_found_by_default_and_only_they_cost_a_closer_look(looking, objects, looks):
    engine, seen = looking
    found = sorted(
        (box.corners for box in engine.detect(photo(objects), "dot").objects), key=lambda c: tuple(np.round(c, 1))
    )
    assert found == [pytest.approx(corners, abs=0.01) for corners in sorted(objects)]
    assert len(seen) == looks


def test_there_is_one_look_at_a_small_image_a_live_frame_and_under_the_number_one(looking):
    engine, seen = looking
    assert not engine.detect(photo(SMALL, (200, 200)), "dot").objects
    assert not engine.submit(Request(photo(SMALL), Locate(("dot",)), urgent=True)).result().objects
    assert not engine.detect(photo(SMALL), "dot", tiles=1).objects
    assert len(seen) == 3


@pytest.mark.parametrize("limit", [{"roi": (0.3, 0.3, 0.7, 0.7)}, {"min_size": (0.2, 0.2)}])
def test_what_the_limits_leave_out_is_no_reason_to_look(looking, limit):
    engine, seen = looking
    assert len(engine.detect(photo([*SMALL, LARGE]), "dot", **limit).objects) == len(seen) == 1


def test_no_shape_of_image_takes_more_than_sixteen_closer_looks_and_no_small_one_more_than_three():
    crowd = [Box("dot", 0.3, x, y, x + 0.01, y + 0.01) for x in np.arange(0, 1, 0.1) for y in np.arange(0, 1, 0.1)]
    assert max(len(closer_looks(width, 3000, 512, crowd)) for width in (1, *range(100, 60_000, 611))) <= 16
    assert len(closer_looks(640, 480, 512, crowd)) == 3


def test_one_closer_look_holds_a_group_in_the_middle_that_a_grid_would_cut():
    group = [Box("dot", 0.2, x, 0.48, x + 0.04, 0.54) for x in (0.36, 0.48, 0.6)]
    assert closer_looks(640, 480, 512, group) == [pytest.approx((0.25, 0.25, 0.75, 0.75), abs=0.02)]


@pytest.mark.parametrize("task", [Locate(("dot",)), Extract(OutputFormat("regex", "a"))])
@pytest.mark.parametrize("tiles", ["auto", 1])
def test_auto_travels_as_an_unset_field(task, tiles):
    message = write_task(replace(task, tiles=tiles))
    assert message.HasField("tiles") == (tiles == 1)
    assert read_task(message).tiles == tiles


@pytest.mark.parametrize(("flags", "stored"), [([], "auto"), (["--tiles", "1"], 1), (["--tiles", "auto"], "auto")])
def test_a_job_goes_on_with_the_tiles_that_it_began_with(tmp_path, monkeypatch, flags, stored):
    monkeypatch.setattr("vision_decode.cli.options.open_engine", lambda _: Engine(ShortSighted(), "cpu"))
    (photos := tmp_path / "photos").mkdir()
    command = ["batch", str(photos), "--object", "dot", "--out", str(tmp_path / "job")]
    for name, given in enumerate((flags, [])):
        photo(SMALL[:1]).save(photos / f"{name}.png")
        assert main([*command, *given]) == 0
        assert json.loads((tmp_path / "job/job.json").read_text())["task"]["tiles"] == stored
    results = map(json.loads, (tmp_path / "job/results.jsonl").read_text().splitlines())
    assert [result["objects"][0]["score"] > 0.5 for result in results] == [stored == "auto"] * 2
    assert main([*command, *flags, "--tiles", "2"]) == 2
