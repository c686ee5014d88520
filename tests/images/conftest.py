import pytest
from PIL import Image


@pytest.fixture
def photo(photos):
    with Image.open(photos / "coffee.jpg") as image:
        return image.resize((192, 128))
