from pathlib import Path

import pytest

from vision_decode.datasets.photos import Photo
from vision_decode.evaluation.boxes import Answers
from vision_decode.results import Box
from vision_decode.training.calibration import choose_threshold

PLACE = (0.1, 0.1, 0.5, 0.5)


@pytest.mark.parametrize(("absent", "expected"), [(0, 0.3), (9, 0.3), (34, 0.35)])
def test_one_stray_box_never_decides_the_threshold(absent, expected):
    photo = Photo(Path("a.jpg"), 64, 64, {"door": [PLACE]})
    answers = [Answers(photo, {"door": [Box("door", 0.52, *PLACE)]}) for _ in range(40)]
    for answer, score in zip(answers[:absent], [0.88] + [0.32] * 40, strict=False):
        answer.boxes["handle"] = [Box("handle", score, *PLACE)]
    assert choose_threshold(answers) == expected
