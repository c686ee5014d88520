from types import SimpleNamespace

import pytest
from PIL import Image, ImageDraw

from vision_decode.training.features import Window


@pytest.mark.parametrize("view", range(6))
def test_a_box_follows_its_object_into_a_zoomed_or_mirrored_view(view):
    image = Image.new("L", (400, 300))
    ImageDraw.Draw(image).rectangle((120, 120, 219, 179), "white")
    window = Window.of_view(SimpleNamespace(digest="any"), view)
    [box] = window.boxes([(0.3, 0.4, 0.55, 0.6)])
    seen = window.tile(image, 200).point(lambda value: value > 127)
    assert [200 * value for value in box] == pytest.approx(seen.getbbox(), abs=1)
