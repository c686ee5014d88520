import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.fakes.hash_model import picture
from tests.server.serving import PATIENCE, GatedModel, serving

PYTHON = os.environ.get("VISION_DECODE_ROS_PYTHON")
LOOPBACK_ONLY = {"ROS_LOCALHOST_ONLY": "1", "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": ""}


@pytest.mark.skipif(not PYTHON, reason="set VISION_DECODE_ROS_PYTHON to a Python that has rclpy: see docs/robots.md")
@pytest.mark.parametrize("compressed", [False, True])
def test_the_node_answers_a_camera_and_takes_new_parameters_over_dds(tmp_path, compressed):
    image = picture(0)
    image.save(tmp_path / "frame.png")
    (tmp_path / "frame.rgb").write_bytes(image.tobytes())
    environment = {**os.environ, **LOOPBACK_ONLY, "ROS_DOMAIN_ID": "87", "ROS_HOME": str(tmp_path)}
    options = {"env": environment, "cwd": Path(__file__).parents[2], "text": True}
    program = [PYTHON, "-m", "tests.ros.under_rclpy"]
    with serving(GatedModel(proceed=2.5)) as served:
        flags = (
            f"-r image:=/camera/image -p server:={served.server.address} -p compressed:={compressed} -p phrases:=cat"
        )
        with subprocess.Popen(
            [*program, "node", "--ros-args", *flags.split()], stderr=subprocess.PIPE, **options
        ) as node:
            try:
                camera = [*program, "camera", tmp_path / ("frame.png" if compressed else "frame.rgb")]
                before, accepted, after = json.loads(subprocess.check_output(camera, timeout=PATIENCE, **options))
                node.send_signal(signal.SIGINT)
                assert node.wait(PATIENCE) == 0
            finally:
                node.kill()
                print(log := node.stderr.read())
        expected = served.engine.detect(image, "cat"), served.engine.detect(image, "cup", roi=(0, 0, 0.5, 1))
    assert accepted == [True, True, False, False]
    assert "Traceback" not in log
    for heard, found, phrase in zip((before, after), expected, ("cat", "cup"), strict=True):
        assert heard["frame"] == "camera"
        assert heard["found"] == [[phrase, right - left] for left, _, right, _ in found.to_pixels()] != []
