import pytest
import torch

from tests.fakes.hash_model import picture
from vision_decode import Engine
from vision_decode.geometry.limits import Limits
from vision_decode.models.finders.owlvit.network import SUBFOLDER
from vision_decode.models.finders.region_head.format_3.spelling import Spelling
from vision_decode.tokens import Kind

SPOON = (0.48, 0.16, 0.71, 0.81)


@pytest.mark.parametrize(
    ("other", "logit"),
    [((0.53, 0.56, 0.68, 0.82), -1.0), ((0.5, 0.2, 0.55, 0.3), 0.5), ((0.63, 0.56, 0.78, 0.82), 0.5)],
    ids=["its bowl", "a far one", "one beside it"],
)
def test_only_a_large_box_within_a_kept_one_is_doubted(other, logit):
    search = Spelling(torch.tensor([SPOON, other]), torch.tensor([2.0, 0.5]), Limits())
    for kind, sampled in ((Kind.Y, Kind.X), (Kind.SIZE, Kind.Y), (Kind.X, Kind.X), (Kind.X, Kind.X)):  # one step twice
        search.advance(kind, search.logits(sampled)[0].argmax(), sized=True)
    assert search.logits(Kind.X).max() == pytest.approx(logit)


def spelled(boxes, scores, limits):
    """The x bin, the y bin and the logit of each box, in the order given."""
    search, found = Spelling(boxes, scores, limits), []
    while (best := search.logits(Kind.X)[0].max(0)).values > -100:
        search.advance(Kind.Y, best.indices, sized=False)
        search.advance(Kind.X, y := search.logits(Kind.Y)[0].argmax(), sized=False)
        found.append((best.indices.item(), y.item(), best.values.item()))
    return found


@pytest.mark.parametrize("limits", [Limits(roi=(0, 0.55, 1, 1)), Limits(max_size=(1, 0.4))])
def test_a_part_stays_doubted_when_limits_leave_out_its_whole(limits):
    boxes = torch.tensor([SPOON, (0.53, 0.56, 0.68, 0.82)])
    assert [logit for *_, logit in spelled(boxes, torch.tensor([2.0, 0.5]), limits)] == [-1.0]


def test_a_region_gives_just_those_of_the_whole_images_boxes_that_lie_in_it():
    draws = torch.rand(100, 5, generator=torch.Generator().manual_seed(0))
    corners = 0.6 * draws[:, :2]
    boxes, scores = torch.cat([corners, corners + 0.1 + 0.3 * draws[:, 2:4]], 1), 4 * draws[:, 4]
    limits = Limits(roi=(0.3, 0.2, 0.6, 0.7))
    inside = [found for found in spelled(boxes, scores, Limits()) if limits.centres[found[:2]]]
    assert spelled(boxes, scores, limits) == inside != []


def test_it_serves_and_steps_after_the_prompt_run_only_the_head(tiny_model, head_of_format_3, monkeypatch):
    with Engine(tiny_model, "cpu", "float32", head=head_of_format_3) as engine:
        engine.detect(picture(6), "dog", max_objects=1)
        decoder, runs = engine._roles.answerer.backbone.decoder, []
        run = decoder.run
        monkeypatch.setattr(decoder, "run", lambda *arguments: (runs.append(1), run(*arguments))[1])
        assert len(engine.detect(picture(6), "bolt", max_objects=5, threshold=0).objects) == 5
    assert len(runs) == 1


def test_the_fast_model_uses_its_corrections(tiny_model, head_of_format_3):
    scores = []
    for head in (None, head_of_format_3):
        with Engine(tiny_model / SUBFOLDER, "cpu", "float32", head=head) as engine:
            scores.append(engine.detect(picture(6), "bolt", threshold=0).objects[0].score)
    assert scores[0] != pytest.approx(scores[1], abs=1e-3)
