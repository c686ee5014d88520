import numpy as np
import pytest
from PIL import Image

from tests.fakes.hash_model import HashModel
from tests.images.forms import COLOUR_FORMS, GREY_FORMS, exif, saved, stored_as
from vision_decode import Engine, InvalidRequest, RawFrame


class WatchedModel(HashModel):
    def __init__(self):
        super().__init__()
        self.shown = []

    def pixels(self, image):
        self.shown.append(image)
        return super().pixels(image)


def test_a_padded_frame_a_1080p_frame_and_a_48_megapixel_photo_are_answered_after_a_bad_file():
    phone = saved(Image.new("RGB", (8000, 6000), "teal"), "JPEG", exif=exif(6))
    sizes = {
        (641, 480): RawFrame(bytes(1936 * 480), 641, 480, "bgr8", 1936),
        (1920, 1080): RawFrame(bytes(1920 * 1080 * 3), 1920, 1080),
        (6000, 8000): phone,
    }
    with Engine(HashModel()) as engine:
        with pytest.raises(InvalidRequest, match="truncated"):
            engine.detect(phone[:5000], "cat")
        for size, image in sizes.items():
            found = engine.detect(image, "cat")
            assert (found.width, found.height) == size


def test_the_same_bytes_in_another_shape_or_encoding_never_hit_the_cache():
    data, model = bytes(range(48)), WatchedModel()
    with Engine(model) as engine:
        for layout in [(4, 4, "rgb8"), (4, 4, "rgb8"), (4, 4, "bgr8"), (2, 8, "rgb8"), (3, 4, "rgb8", 12)]:
            engine.detect(RawFrame(data, *layout), "cat")
    shown = [(*image.size, image.getpixel((0, 0))) for image in model.shown]
    assert shown == [(4, 4, (0, 1, 2)), (4, 4, (2, 1, 0)), (2, 8, (0, 1, 2)), (3, 4, (0, 1, 2))]


def iou(a, b):
    def area(x_min, y_min, x_max, y_max):
        return max(x_max - x_min, 0) * max(y_max - y_min, 0)

    both = area(*np.maximum(a[:2], b[:2]), *np.minimum(a[2:], b[2:]))
    return both / (area(*a) + area(*b) - both)


@pytest.mark.real_model
def test_one_photo_in_every_form_and_orientation_gives_the_same_top_box(real_engine, photos):
    def top_box(image):
        return real_engine.detect(image, "cup", max_objects=1, threshold=0.0).objects[0].corners

    photo = Image.open(photos / "coffee.jpg").convert("RGB")
    files = {name: write(photo) for name, write in (COLOUR_FORMS | GREY_FORMS).items()}
    for turn in range(1, 9):
        files[f"orientation {turn}"] = saved(stored_as(np.asarray(photo), turn), "JPEG", quality=92, exif=exif(turn))
    # Without colour the model ends the cup a tenth higher, in float32 too, so grey forms have an original of their own.
    colour, grey = top_box(photos / "coffee.jpg"), top_box(photo.convert("L"))
    overlaps = {name: float(iou(top_box(data), grey if name in GREY_FORMS else colour)) for name, data in files.items()}
    assert {name: overlap for name, overlap in overlaps.items() if overlap < 0.8} == {}
