import io

import pytest
from PIL import Image

from tests.fakes.browser import browser, page  # noqa: F401
from tests.fakes.red_finder import RED_BOX, red_box_of, with_red_box


@pytest.fixture
def show(batch, page):  # noqa: F811
    def run(photos, *flags, **options):
        ran = batch(photos, "--format", "gallery", *flags, **options)
        page.goto((ran.folder / "gallery" / "index.html").as_uri())
        return page

    return run


def test_the_slider_and_the_filters_choose_the_boxes(show, folder_of):
    folder_of("none.png", image=with_red_box(None))
    shown = show(folder_of("a.png", "b.png"), find=["--object", "cat", "dog"])
    boxes = shown.locator(".box")
    assert (boxes.count(), shown.inner_text("#counts")) == (4, "4 objects in 3 images")
    shown.get_by_label("Score").fill("0.05")
    assert boxes.count() == 8
    shown.select_option("#class", label="dog")
    assert set(boxes.locator("bdi").all_inner_texts()) == {"dog"}
    assert boxes.count() == 4
    shown.select_option("#show", "none")
    assert shown.locator("figcaption").all_inner_texts() == ["none.png"]
    shown.get_by_label("Score").fill("0.95")
    assert shown.inner_text("#counts") == "0 objects in 3 images"


@pytest.mark.parametrize("size", [(320, 120), (120, 320)])
def test_a_box_lies_on_its_object(show, folder_of, size):
    shown = show(folder_of("a.png", image=with_red_box(size=size)))
    picture, box = (shown.locator(selector).bounding_box() for selector in ("img", ".box"))
    assert picture["width"] / picture["height"] == pytest.approx(size[0] / size[1], rel=0.02)
    left, top = (box["x"] - picture["x"]) / picture["width"], (box["y"] - picture["y"]) / picture["height"]
    drawn = left, top, left + box["width"] / picture["width"], top + box["height"] / picture["height"]
    assert drawn == pytest.approx(RED_BOX, abs=0.01)
    shown.get_by_label("Score").fill("1")
    shown.locator("img").evaluate("image => image.decode()")
    assert red_box_of(Image.open(io.BytesIO(shown.locator("img").screenshot()))) == pytest.approx(drawn, abs=0.03)


def test_names_and_phrases_stay_text(show, folder_of):
    name, phrase = "<img src=x onerror=alert(1)> #?%.png", "</script><!--<script>alert(2)</script><b>&amp;"
    shown = show(folder_of(name), find=["--object", phrase])
    assert shown.text_content("figcaption") == name
    assert shown.text_content(".box bdi") == shown.locator("#class option").last.text_content() == phrase
    assert [shown.locator(tag).count() for tag in ("img", "b", "script")] == [1, 0, 2]


def test_a_large_job_comes_in_pages_and_points_are_drawn(show, folder_of):
    shown = show(folder_of(*(f"{n:02d}.png" for n in range(62))), "--task", "point")
    assert shown.locator(".point").count() == 60
    shown.click("#next")
    assert shown.locator("figcaption").all_inner_texts() == ["60.png", "61.png"]
    shown.fill("#name", "07")
    assert shown.locator("figcaption").all_inner_texts() == ["07.png"]


@pytest.mark.usefixtures("hash_engine")
def test_an_extracted_value_stays_text(show, folder_of):
    shown = show(folder_of("a.png"), find=["--regex", "<b>a</b>"])
    assert shown.text_content("pre") == '"<b>a</b>"'
    assert not shown.locator("#score").is_visible()
