import pytest
import torch

from vision_decode.evaluation.boxes import matches
from vision_decode.models.finders.owlvit.model import corrected
from vision_decode.models.finders.owlvit.network import Sighting
from vision_decode.models.finders.region_head.names import phrases_of
from vision_decode.models.finders.region_head.network import HeadShape, RegionHead
from vision_decode.models.finders.region_head.pooling import pooled
from vision_decode.models.finders.suppression import one_for_an_object


@pytest.mark.parametrize("names", [(), ("cat",)])
@pytest.mark.parametrize("box", [(1.0, 1.0, 1.0, 1.0), (0.0, 0.0, 1.0, 1.0)])
def test_one_hopeless_box_of_any_size_stays_finite(names, box):
    head, boxes = RegionHead(HeadShape(names, 4, 4, 4, 8)).eval(), torch.tensor([box])
    scene = head.scene(
        Sighting(boxes, torch.ones(1, 4), torch.zeros(1), torch.ones(1, 4)), pooled(boxes, torch.ones(16, 4))
    )
    found, scores = head(scene, phrases_of(["cat", "dog"], torch.full((2, 4), -30.0), names))
    assert found.flatten().tolist() == pytest.approx(box * 2)
    assert (scores >= 0).all()


def test_a_name_is_no_rival_of_itself_or_of_its_kinds():
    phrases = phrases_of(["dog", "poodle", "hacksaw", "kettle"], torch.zeros(4, 1), ("dog", "saw"))
    assert phrases.names.tolist() == [0, -1, -1, -1]
    assert phrases.rivals.int().tolist() == [[0, 1], [0, 1], [1, 0], [1, 1]]


def test_an_untrained_name_is_never_sure_and_keeps_its_side_of_the_threshold():
    scores = torch.tensor([-1.0, 0.1, 0.3, 0.31, 1.0]).repeat(2, 1)
    trained, other = corrected(scores, torch.tensor([0, -1]))
    assert torch.equal(trained, scores[0])
    assert other.tolist() == pytest.approx([-1.0, 0.1, 0.3, 0.308, 0.86])


def test_a_box_round_a_better_one_is_doubted_unless_that_is_a_speck_in_it():
    around, logits = (0.0, 0.0, 0.6, 0.6), torch.tensor([2.0, 0.0])
    filled, speck = (one_for_an_object(torch.tensor([(0, 0, s, s), around]), logits)[1] for s in (0.35, 0.1))
    assert filled < 0.3
    assert speck == 0.5


@pytest.mark.real_model
def test_the_first_command_of_the_readme_finds_one_person_and_one_shuttle(real_engine, photos):
    found = real_engine.detect(photos / "astronaut.jpg", ["person", "space shuttle"], threshold=0.2).objects
    assert matches(found, [(0.04, 0.03, 0.72, 1.0), (0.69, 0.0, 0.9, 0.56)]) == [0, 1]


@pytest.mark.real_model
def test_like_tools_are_all_found_and_an_untrained_name_is_not_given_to_other_tools(real_engine, shared):
    tools = shared / "more-training/hand-tools/images"
    assert len(real_engine.detect(tools / "hand-tools-0006.jpg", "screwdriver").objects) == 3
    found = real_engine.detect(tools / "hand-tools-0029.jpg", "hacksaw").objects
    assert -1 not in matches(found, [(0.52, 0.16, 0.66, 0.77)])


@pytest.mark.real_model
def test_the_coffee_has_one_spoon_and_its_mask_and_point_are_on_it(real_engine, photos):
    photo = photos / "coffee.jpg"
    assert len(real_engine.detect(photo, "spoon").objects) == 1
    assert not real_engine.detect(photo, "spoon", roi=(0.5, 0.6, 0.8, 0.9)).objects  # only its bowl is there
    (spoon,), (point,) = real_engine.segment(photo, "spoon").objects, real_engine.point(photo, "spoon").points
    height, width = spoon.mask.shape
    assert spoon.mask[int(0.7 * height), int(0.6 * width)]  # its bowl
    assert not spoon.mask[int(0.35 * height), int(0.55 * width)]  # the coffee, which its box holds too
    assert (point.x, point.y) == pytest.approx((0.61, 0.71), abs=0.08)  # on its bowl
