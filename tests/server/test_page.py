import base64
import http.server
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.fakes.browser import browser, page  # noqa: F401
from tests.server.over_http import png, serving_http
from tests.server.serving import GatedModel, becomes_idle, endless, eventually, metric

IMAGE, NAME = png(1, (320, 240)), "it's a photo.png"
MARKUP = "<img src=x onerror=alert(1)><b>$(cat)'"
_HAND_OVER = """([kind, name, data]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0))], name));
    document.body.dispatchEvent(kind === "drop"
        ? new DragEvent(kind, {dataTransfer: transfer, bubbles: true})
        : new ClipboardEvent(kind, {clipboardData: transfer, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def served():
    with serving_http(GatedModel(proceed=2.5, end_bias=0)) as served:
        yield served


@pytest.fixture
def tab(page, served):  # noqa: F811
    visit(page, served)
    return page


def visit(tab, served):
    tab.goto(f"http://{served.server.addresses['HTTP']}/")
    tab.locator("#model:not(:empty), #error:visible").wait_for()


def give_image(tab, how="drop", data=IMAGE):
    tab.evaluate(_HAND_OVER, [how, NAME, base64.b64encode(data).decode()])
    tab.locator("#image:visible, #error:has-text('cannot show')").wait_for()


def run(tab):
    tab.click("#run")
    tab.locator("#status:has-text('Done')").wait_for()


def find(tab, phrases):
    give_image(tab)
    tab.fill("#phrases", phrases)
    run(tab)


def drawn_corners(tab):
    measure = "(all) => all.map((one) => one.getBoundingClientRect()).map((r) => [r.left, r.top, r.right, r.bottom])"
    image, *marks = np.array(tab.locator("#image, .mark").evaluate_all(measure)).reshape(-1, 2, 2)
    return [tuple(((mark - image[0]) / (image[1] - image[0])).ravel()) for mark in marks]


def run_copied_command(tab, folder):
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.click("#copy")
    tab.locator("#copy:has-text('Copied')").wait_for()
    (folder / NAME).write_bytes(IMAGE)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["sh", "-c", tab.evaluate("navigator.clipboard.readText()") + " --json"]
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment, timeout=120))


@pytest.mark.parametrize("width", [1280, 360])
def test_boxes_lie_where_the_engine_put_them_and_the_slider_hides_the_weak(tab, served, width):
    tab.set_viewport_size({"width": width, "height": 800})
    find(tab, "cat, cup")
    boxes = sorted(served.engine.detect(IMAGE, ["cat", "cup"], threshold=0).objects, key=lambda box: box.score)
    middle = round(boxes[len(boxes) // 2].score, 2)
    counts = []
    for threshold in (0, middle):
        tab.locator("#threshold").fill(f"{threshold:g}")
        expected = [pytest.approx(box.corners, abs=0.015) for box in boxes if box.score >= threshold]
        assert drawn_corners(tab) == expected
        counts.append(len(expected))
    assert counts[0] > counts[1] > 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_markup_stays_text_and_the_copied_command_finds_the_same_in_the_drawn_region(tab, tmp_path):
    give_image(tab, "paste")
    frame = tab.locator("#image").bounding_box()
    tab.mouse.move(frame["x"] + frame["width"] * 0.75, frame["y"] + frame["height"] * 0.5)
    tab.mouse.down()
    tab.mouse.move(frame["x"] + frame["width"] * 0.25, frame["y"] + frame["height"] * 0.125)
    tab.mouse.up()
    tab.click("label:has-text('Points')")
    tab.fill("#phrases", f"{MARKUP}, -cup")
    tab.locator("#threshold").fill("0")
    run(tab)
    assert set(tab.locator("#found li span:first-child").all_text_contents()) == {MARKUP, "-cup"}
    assert tab.locator("img, b").count() == 1  # the image itself
    points = sorted(run_copied_command(tab, tmp_path)["points"], key=lambda point: point["score"])
    centres = [((left + right) / 2, (top + bottom) / 2) for left, top, right, bottom in drawn_corners(tab)]
    assert centres == [pytest.approx((point["x"], point["y"]), abs=0.005) for point in points]
    assert all(0.24 < x < 0.76 and 0.12 < y < 0.51 for x, y in centres)


def test_a_schema_gives_its_value_and_its_boxes_as_the_copied_command_does(tab, tmp_path):
    tab.set_input_files("#file", {"name": NAME, "mimeType": "image/png", "buffer": IMAGE})
    tab.locator("#image").wait_for()
    tab.click("label:has(input[value=extract])")
    run(tab)
    value = json.loads(tab.text_content("#answer"))
    assert value == run_copied_command(tab, tmp_path)["value"]
    assert tab.locator(".mark").count() == len(value["cups"]) > 0
    tab.fill("#schema", "{")
    tab.click("#run")
    tab.locator("#error:has-text('not valid JSON')").wait_for()


def test_a_question_gets_the_engines_answer(tab, served):
    give_image(tab)
    tab.click("label:has(input[value=query])")
    tab.fill("#question", "what?")
    run(tab)
    assert tab.text_content("#answer") == served.engine.query(IMAGE, "what?").text != ""


def test_a_file_that_is_no_image_is_named(tab):
    give_image(tab, data=b"words")
    assert NAME in tab.text_content("#error")


def test_the_page_asks_for_the_key_then_shows_boxes_as_they_arrive_until_stopped(page):  # noqa: F811
    model = endless()
    model.proceed = 9
    with serving_http(model, api_key="sesame") as served:
        visit(page, served)
        page.fill("#key", "sesame")
        give_image(page)
        page.fill("#phrases", "cat")
        served.model.steps.shut(after=12)
        page.click("#run")
        page.locator(".mark").first.wait_for()
        assert "Working" in page.text_content("#status")
        assert "sesame" not in page.text_content("#command")
        page.click("#stop")
        eventually(lambda: metric(served, "requests_total", task="detect", status="cancelled") == 1)
        served.model.steps.open()
        becomes_idle(served)


def test_another_sites_page_cannot_start_a_request(page):  # noqa: F811
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    attempt = """(url) => Promise.all([
        fetch(url, {method: "POST", body: "{}", headers: {"Content-Type": "application/json"}}),
        fetch(url, {method: "POST", body: "{}", mode: "no-cors"}),
    ].map((call) => call.then((response) => response.type, () => "blocked")))"""
    with serving_http() as served, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{other.server_port}/")
            assert page.evaluate(attempt, f"http://{served.server.addresses['HTTP']}/v1/caption")[0] == "blocked"
        finally:
            other.shutdown()
        assert not next(iter(served.server.service.metrics.requests.collect())).samples
