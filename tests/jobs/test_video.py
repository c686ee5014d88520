import json

import av
import pytest
from PIL import Image

from tests.fakes.red_finder import red_box_of, with_red_box
from vision_decode.jobs.inputs import find_origin
from vision_decode.jobs.inputs.lookup import Lookup


def box_in(frame):
    return frame / 16, 0.25, (frame + 4) / 16, 0.5


def write_video(path, *, rotation=0, codec="libx264", options=None):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=10, width=128, height=96)
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in range(12):
            container.mux(stream.encode(av.VideoFrame.from_image(with_red_box(box_in(frame), (128, 96)))))
        container.mux(stream.encode())
    return path


def corners(line):
    return tuple(line["objects"][0][side] for side in ("x_min", "y_min", "x_max", "y_max"))


@pytest.mark.parametrize("name", ["clip.MP4", "clip.mkv", "clip.ts"])
def test_every_nth_frame_is_labelled_under_its_number_and_time(batch, tmp_path, finder, name):
    video = write_video(tmp_path / name)
    ran = batch(video, "--every", 5)
    assert (ran.status, ran.names) == (0, ["00000000@0.000", "00000005@0.500", "00000010@1.000"])
    for line, frame in zip(ran.lines(), (0, 5, 10), strict=True):
        assert corners(line) == pytest.approx(box_in(frame), abs=0.02)
    assert batch(video, "--every", 5).status == 0
    assert len(finder.requests) == 3
    batch(video, "--every", 2).refused("every was 5 and is now 2")


def test_exports_hold_the_frames_that_were_labelled(batch, tmp_path):
    ran = batch(write_video(tmp_path / "clip.mp4"), "--every", 4, "--format", "coco,yolo")
    images = json.loads((ran.folder / "annotations.json").read_text())["images"]
    for image, frame in zip(images, (0, 4, 8), strict=True):
        with Image.open(ran.folder / "images" / image["file_name"]) as saved:
            assert red_box_of(saved) == pytest.approx(box_in(frame), abs=0.02)
        assert (ran.folder / "labels" / image["file_name"]).with_suffix(".txt").read_text()


def test_a_phone_held_upright_gives_upright_frames(batch, tmp_path):
    [line] = batch(write_video(tmp_path / "clip.mp4", rotation=-90), "--every", 100).lines()
    assert (line["width"], line["height"]) == (96, 128)
    assert corners(line) == pytest.approx((0.5, 0, 0.75, 0.25), abs=0.03)  # a clockwise turn takes left to top


def test_a_damaged_frame_is_recorded_and_the_rest_are_labelled(batch, tmp_path):
    video = write_video(tmp_path / "clip.avi", codec="mjpeg")
    with av.open(str(video)) as container:
        packet = bytes(list(container.demux())[5])
    video.write_bytes(video.read_bytes().replace(packet, bytes(len(packet))))
    ran = batch(video)
    assert (ran.status, len(ran.names), list(ran.failures)) == (1, 11, ["00000005@damaged"])


def test_a_video_that_was_cut_short_says_so(batch, tmp_path):
    video = write_video(tmp_path / "clip.mp4", codec="mjpeg", options={"movflags": "faststart"})
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    ran = batch(video)
    assert ran.status == 1
    assert 0 < len(ran.names) < 12
    assert "damaged" in ran.err


def test_a_file_that_is_no_video_is_refused(batch, tmp_path):
    (tmp_path / "clip.mp4").write_text("hello")
    batch(tmp_path / "clip.mp4").refused("cannot read the video")
    batch(write_video(tmp_path / "clip.mkv"), "--every", 0).refused("1 or more")


def test_frames_can_be_looked_up_in_any_order(tmp_path):
    lookup = Lookup(find_origin(str(write_video(tmp_path / "clip.mp4"))))
    for frame in (7, 7, 11, 2):
        source = lookup.entry(f"{frame:08d}@{frame / 10:.3f}").load()
        assert red_box_of(Image.frombytes("RGB", (128, 96), source.data)) == pytest.approx(box_in(frame), abs=0.02)
    lookup.close()
