import sys

import pytest

from tests.fakes.hash_model import picture
from tests.fakes.red_finder import with_red_box
from tests.fakes.ros_messages import IMAGE, STORE, compressed_message, image_message, serialised

rosbag2 = pytest.importorskip("rosbags.rosbag2")

FIND = ["--object", "cat", "--max-objects", "3"]
RED = with_red_box()


def write_bag(path, topics, storage="MCAP"):
    """Messages are recorded at times that are not their stamps."""
    with rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage]) as writer:
        for topic, messages in topics.items():
            connection = writer.add_connection(topic, messages[0].__msgtype__ if messages else IMAGE, typestore=STORE)
            for index, message in enumerate(messages):
                writer.write(connection, 5000 + index, message if isinstance(message, bytes) else serialised(message))
    return path


@pytest.mark.usefixtures("hash_engine")
@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_bag_gives_the_boxes_of_the_plain_images_under_their_stamps(batch, folder_of, tmp_path, storage):
    plain = [picture(1), picture(2), picture(3).convert("L")]
    stamps = [(1700000000, 5), (1700000000, 999999999), (1700000002, 0)]
    topics = {
        "/raw": list(map(image_message, plain, ("rgb8", "bgr8", "mono8"), stamps)),
        "/compressed": [compressed_message(image, stamp=stamp) for image, stamp in zip(plain, stamps, strict=True)],
    }
    bag = write_bag(tmp_path / "bag", topics, storage)
    for index, image in enumerate(plain):
        photos = folder_of(f"{index}.png", image=image)
    expected = batch(photos, find=FIND).lines()
    assert len({str(line["objects"]) for line in expected}) == 3
    names = ["00000000@1700000000.000000005", "00000001@1700000000.999999999", "00000002@1700000002.000000000"]
    [file] = set(bag.iterdir()) - {bag / "metadata.yaml"}
    for source, topic in ((bag, "/raw"), (file, "compressed")):
        ran = batch(source, "--topic", topic, find=FIND, out=tmp_path / topic.strip("/"))
        assert ran.lines() == [{**line, "image": name} for line, name in zip(expected, names, strict=True)]


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (["--topic", "/depth"], "/depth holds depth (16UC1)"),
        (["--topic", "/nope"], "there is no topic /nope"),
        (["--topic", "/chatter"], "is std_msgs/msg/String, not images"),
        (["--topic", "/silent"], "has no readable message"),
        ([], "choose a topic with --topic"),
    ],
)
def test_a_wrong_topic_gets_a_message_that_lists_the_image_topics(batch, tmp_path, flags, fault):
    topics = {
        "/left": [image_message(RED, "bgr8")],
        "/right": [compressed_message(RED, "png")],
        "/depth": [image_message(RED, "16UC1")],
        "/chatter": [STORE.types["std_msgs/msg/String"]("hello")],
        "/silent": [],
    }
    ran = batch(write_bag(tmp_path / "bag", topics), *flags)
    ran.refused(fault, "Its image topics: /left (bgr8), /right (png), /depth (depth)")


def test_a_bag_resumes_and_exports_and_repeated_stamps_do_not_collide(batch, finder, tmp_path):
    bag = write_bag(tmp_path / "bag", {"/camera": [image_message(RED, "bgr8")] * 5}, "SQLITE3")
    batch(bag, "--every", 2, out=bag / "job")
    ran = batch(bag, "--every", 2, "--topic", "camera", "--format", "yolo", out=bag / "job")
    assert (ran.status, len(finder.requests)) == (0, 3)
    assert {path.name for path in (ran.folder / "images").iterdir()} == {f"0000000{n}@0.000000000.jpg" for n in "024"}


def test_a_bad_message_fails_alone(batch, tmp_path):
    good, short = image_message(RED, "rgb8"), image_message(RED, "rgb8")
    short.data = short.data[:100]
    ran = batch(write_bag(tmp_path / "bag", {"/camera": [good, b"\0\1\0\0junk", short, good]}))
    assert (ran.status, ran.names) == (1, ["00000000@0.000000000", "00000003@0.000000000"])
    assert sorted(ran.failures) == ["00000001@damaged", "00000002@0.000000000"]


def test_a_bag_that_cannot_be_opened_says_why(batch, tmp_path, monkeypatch):
    (tmp_path / "cut.mcap").write_bytes(b"\x89MCAP0\r\n")
    batch(tmp_path / "cut.mcap").refused("cannot read the bag")
    monkeypatch.setitem(sys.modules, "rosbags.rosbag2", None)
    batch(tmp_path / "cut.mcap").refused("vision-decode[bags]")
