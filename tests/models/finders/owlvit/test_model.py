import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from tests.fakes.hash_model import picture
from vision_decode import Engine, InvalidRequest
from vision_decode.evaluation.boxes import matches, overlaps
from vision_decode.models.finders.owlvit.model import grid_for
from vision_decode.models.finders.owlvit.network import SUBFOLDER
from vision_decode.models.finders.region_head.file import FILE_NAME
from vision_decode.models.finders.suppression import one_for_an_object


@pytest.fixture(scope="module")
def tiny(tiny_model):
    with Engine(tiny_model / SUBFOLDER, "cpu", "float32", head=tiny_model / FILE_NAME) as engine:
        yield engine


def counting(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (calls.append(given), function(*given))[1])
    return calls


@pytest.mark.parametrize(
    ("size", "grid"),
    [
        ((640, 480), (18, 14)),
        ((480, 640), (14, 18)),
        ((9, 9), (16, 16)),
        ((1920, 1080), (21, 12)),
        ((9000, 1), (24, 10)),
    ],
)
def test_the_grid_follows_the_shape_of_the_image(size, grid):
    assert grid_for(*size, cells=256, longest=24) == grid


def test_a_box_is_hidden_only_by_one_that_is_kept():
    boxes = torch.tensor([[[left, 0, left + 0.4, 1] for left in (0.0, 0.1, 0.2, 0.6)]])
    assert one_for_an_object(boxes, torch.zeros(1, 4)).tolist() == [[0.5, -1, 0.5, 0.5]]


@given(seed=st.integers(0, 99), tiles=st.integers(1, 2), most=st.integers(1, 4))
def test_limits_hold(tiny, seed, tiles, most):
    found = tiny.detect(picture(seed), "cat", most, 0, (0.1, 0.1, 0.9, 0.8), (0.05, 0.05), (0.9, 0.9), tiles=tiles)
    assert len(found.objects) <= most
    assert (found.finish == "limit") == (len(found.objects) == most)
    for box in found.objects:
        assert 0.1 <= (box.x_min + box.x_max) / 2 <= 0.9
        assert 0.1 <= (box.y_min + box.y_max) / 2 <= 0.8
        assert all(0.05 <= side <= 0.9 for side in (box.x_max - box.x_min, box.y_max - box.y_min))


def test_a_phrase_gets_the_same_boxes_among_many_as_alone(tiny):
    alone = tiny.detect(picture(1), "cat", threshold=0).objects
    among = tiny.detect(picture(1), [*(f"item {n}" for n in range(20)), "cat"], threshold=0).objects[-len(alone) :]
    assert [box.label for box in among] == ["cat"] * len(alone)
    assert [box.score for box in among] == pytest.approx([box.score for box in alone], abs=1e-4)
    assert overlaps([box.corners for box in among], [box.corners for box in alone]).diagonal().min() > 0.99


def test_a_phrase_is_encoded_once_and_so_is_a_picture(tiny, monkeypatch):
    texts = counting(monkeypatch, tiny._roles.finder.owlvit, "queries")
    looks = counting(monkeypatch, tiny._roles.finder.owlvit.look, "_sight")
    for seed in (500, 501, 501):
        tiny.point(picture(seed), "kettle")
    assert (len(texts), len(looks)) == (1, 2)


@pytest.mark.parametrize("trained", [True, False])
def test_a_small_input_raises_the_scores_of_trained_names_and_brings_back_no_repeat(tiny, monkeypatch, trained):
    name = min(tiny._roles.finder.info.names) if trained else "kettle"

    def logits():
        return torch.tensor([box.score for box in tiny.detect(picture(3), name, 100, 0, tiles=1).objects]).logit()

    raised = logits()
    monkeypatch.setattr(tiny._roles.finder, "_doubt", 0.0)
    assert (raised - logits()).tolist() == pytest.approx([0.7 * trained] * len(raised), abs=0.01)


def test_text_is_refused_with_a_model_that_writes_it(tiny):
    assert "query" not in tiny.info()["tasks"]
    with pytest.raises(InvalidRequest, match="smolvlm-256m"):
        tiny.query(picture(1), "What?")


@pytest.mark.parametrize("size", [16, 50, 112, 64.0])
def test_a_bad_input_size_is_refused(tiny_model, size):
    with pytest.raises(InvalidRequest, match="multiple of 16 from 32 to 96"):
        Engine(tiny_model / SUBFOLDER, "cpu", "float32", input_size=size)


def test_a_head_for_other_weights_is_refused(tiny_model, tmp_path):
    file = shutil.copytree(tiny_model / SUBFOLDER, tmp_path / "model") / "model.safetensors"
    save_file({name: value + 0.5 for name, value in load_file(file).items()}, file)
    with pytest.raises(InvalidRequest, match="other OWL-ViT weights"):
        Engine(file.parent, "cpu", "float32", head=tiny_model / FILE_NAME)


@pytest.mark.real_model
def test_the_real_model_finds_what_is_there_and_nothing_else(photos):
    with Engine("owlvit-b32") as engine:
        cup, spoon = engine.detect(photos / "coffee.jpg", ["cup", "spoon", "dog", "bicycle"]).objects
    assert (cup.label, spoon.label) == ("cup", "spoon")
    assert matches([cup], [(0.28, 0.04, 0.68, 0.77)]) == [0]
