"""Stands in for an engine in tests of jobs: it boxes an image's red pixels, so the right answer is known."""

from contextlib import AbstractContextManager

import numpy as np
from PIL import Image

from vision_decode import Box, Detections, Point, Points, images

RED_BOX = (0.125, 0.25, 0.5, 0.75)
WEAK_BOX = (2 / 3, 0.0, 1.0, 1 / 3)  # on two edges, with sides that no decimal holds


def with_red_box(box=RED_BOX, size=(64, 48)):
    image = Image.new("RGB", size, (40, 70, 110))
    if box:
        image.paste((255, 0, 0), tuple(round(value * side) for value, side in zip(box, size * 2, strict=True)))
    return image


def red_box_of(image):
    pixels = np.asarray(image.convert("RGB")).astype(int)
    ys, xs = np.nonzero((pixels[..., 0] > 150) & (pixels[..., 1] < 100))
    if not len(xs):
        return None
    corners = (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)
    return tuple(int(value) / side for value, side in zip(corners, image.size * 2, strict=True))


class RedFinder(AbstractContextManager):
    """Where there is red, each phrase finds it with a score of 0.9, and `WEAK_BOX` with 0.1."""

    def __init__(self):
        self.name, self.requests = "red-finder", []

    def info(self):
        return {"model": self.name, "default_threshold": 0.3}

    def __exit__(self, *_):
        pass

    def run(self, request, timeout=None):
        self.requests.append(request)
        picture, task = images.decode(images.read_source(request.image)), request.task
        red = red_box_of(picture.rgb)
        scored = [(score, box) for score, box in ((0.9, red), (0.1, WEAK_BOX)) if red and score >= task.threshold]
        boxes = [Box(phrase, score, *box) for phrase in task.phrases for score, box in scored]
        if task.sized:
            return Detections(boxes, "stop", picture.width, picture.height)
        points = [Point(b.label, b.score, (b.x_min + b.x_max) / 2, (b.y_min + b.y_max) / 2) for b in boxes]
        return Points(points, "stop", picture.width, picture.height)
