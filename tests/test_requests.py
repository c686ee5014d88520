import math

import numpy as np
import pytest

from vision_decode import InvalidRequest
from vision_decode.requests import Caption, Locate, Query, Sampling, checked_timeout


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Locate(""), "a phrase is empty"),
        (lambda: Locate(["cat", " \n"]), "a phrase is empty"),
        (lambda: Locate([]), "0 phrases"),
        (lambda: Locate(None), "phrases is None"),
        (lambda: Locate([3]), "must be text"),
        (lambda: Locate("x" * 201), "201 characters; the limit is 200"),
        (lambda: Locate("\udcff"), "not valid Unicode"),
        (lambda: Locate("cat", roi=(0.8, 0, 0.2, 1)), "reversed"),
        (lambda: Locate("cat", roi=(0, 0, 640, 480)), "as a fraction of the image, is 640"),
        (lambda: Locate("cat", roi=(0, 0, 1)), "x_min, y_min, x_max, y_max"),
        (lambda: Locate("cat", roi=[(0, 0), (1, 1)]), "a polygon takes 3"),
        (lambda: Locate("cat", roi=[(0, 0), (1, 1), (1, math.nan)]), "is nan"),
        (lambda: Locate("cat", min_size=(0.5, 0.5), max_size=(0.2, 0.9)), "larger than max_size"),
        (lambda: Locate("cat", max_size=(0, 1)), "no room"),
        (lambda: Locate("cat", min_size=0.5), "width, height"),
        (lambda: Locate("cat", threshold=1.5), "threshold is 1.5"),
        (lambda: Locate("cat", threshold=10**400), "threshold is 1000"),
        (lambda: Locate("cat", max_objects=0), "max_objects is 0"),
        (lambda: Query(""), "the question is empty"),
        (lambda: Caption("tiny"), "short, normal, long"),
        (lambda: Sampling(max_tokens=2.5), "whole number"),
        (lambda: Sampling(temperature=-1), "temperature is -1"),
        (lambda: checked_timeout(math.nan), "timeout is nan"),
    ],
)
def test_a_bad_option_is_refused_in_one_line(make, message):
    with pytest.raises(InvalidRequest, match=message) as refusal:
        make()
    assert "\n" not in str(refusal.value)


def test_lists_arrays_and_repeated_phrases_settle_to_one_form():
    given = Locate(["cat ", "dog", "cat"], roi=np.array([[0, 0], [1, 0], [0, 1]]), min_size=[0, np.float32(0.5)])
    assert given == Locate(("cat", "dog"), roi=((0.0, 0.0), (1.0, 0.0), (0.0, 1.0)), min_size=(0.0, 0.5))
