import sys

import pytest

from tests.fakes import ros_runtime
from tests.fakes.hash_model import picture
from tests.fakes.ros_messages import compressed_message
from tests.server.serving import GatedModel, eventually, serving
from vision_decode.ros.node import main


def run(monkeypatch, node, spin=None, without=None):
    for name, module in ros_runtime.modules(node, spin).items():
        monkeypatch.setitem(sys.modules, name, None if name == without else module)
    return main()


def test_the_node_publishes_for_the_phrases_that_are_set_while_it_runs(monkeypatch):
    def spin(node):
        refusal = node.set(threshold=7)
        assert (refusal.successful, refusal.reason) == (False, "threshold is 7; it must be a number from 0 to 1")
        assert node.set(phrases=["cup"]).successful
        node.receive(compressed_message(picture(0), stamp=(5, 6)))
        eventually(lambda: node.published)
        raise KeyboardInterrupt

    monkeypatch.setenv("VISION_DECODE_API_KEY", "sesame")
    with serving(GatedModel(proceed=2.5), api_key="sesame") as served:
        node = ros_runtime.Node(server=served.server.address, compressed=True, phrases="cat")
        assert run(monkeypatch, node, spin) == 0
        boxes = served.engine.detect(picture(0), "cup").objects
    (message,) = node.published
    hypotheses = [detection.results[0].hypothesis for detection in message.detections]
    assert [(item.class_id, item.score) for item in hypotheses] == [("cup", box.score) for box in boxes] != []
    assert (message.header.stamp.sec, node.destroyed) == (5, True)
    assert node.subscription == ("CompressedImage", "image", "sensor data")


@pytest.mark.parametrize(
    ("without", "words"), [("rclpy", "setup.bash"), ("vision_msgs.msg", "vision-msgs"), (None, "HOST:PORT")]
)
def test_a_node_that_cannot_start_says_why_in_one_line(monkeypatch, capsys, without, words):
    assert run(monkeypatch, ros_runtime.Node(server="no port"), without=without) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
