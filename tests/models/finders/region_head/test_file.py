"""`version_3/` holds a small head written by the release, and what that code scored with it."""

import dataclasses
import hashlib
import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from vision_decode import Engine, InvalidRequest
from vision_decode.models.finders.owlvit.network import Sighting
from vision_decode.models.finders.region_head.file import FILE_NAME, PACKAGED, load_head, save_head
from vision_decode.models.finders.region_head.format_3.fusion import Opinion
from vision_decode.models.finders.region_head.format_3.network import ImageEvidence, PhraseEvidence

RELEASED = Path(__file__).with_name("version_3") / "head.safetensors"


def wave(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float64).square().sin().float().view(shape)


def best_of(trained):
    head, names = trained.head, torch.tensor([-1, 1])
    scene = head.scene(ImageEvidence(wave(3, 16, 8), wave(3, 4, 8), wave(3, 16, 6)))
    logits = head.score(scene, PhraseEvidence(wave(2, 6, 4) - 2, wave(2, 3, 8), wave(2, 8), wave(2)), names)
    corners = wave(9, 2).abs() / 2
    sighting = Sighting(torch.cat([corners, corners + 0.4], dim=1), wave(9, 5), wave(9) - 3, wave(9, 0))
    ballot = head.arbiter.ballot(Opinion(scene.boxes, logits, wave(2), names), sighting, wave(2, 5))
    boxes, logits = head.arbiter(ballot)
    return torch.cat([logits.amax(1, keepdim=True), boxes[[0, 1], logits.argmax(1)]], dim=1)


def test_a_head_of_the_release_scores_as_it_did():
    expected = torch.tensor(json.loads(RELEASED.with_name("best.json").read_text()))
    torch.testing.assert_close(best_of(load_head(RELEASED)), expected, atol=1e-4, rtol=1e-4)


def test_the_packaged_head_is_known_by_its_digest():
    assert load_head(PACKAGED).identity == "sha256:" + hashlib.sha256(PACKAGED.read_bytes()).hexdigest()


@pytest.mark.parametrize("version", ["2", "5"])
def test_a_head_of_another_format_is_refused(tmp_path, version):
    save_file(load_file(RELEASED), tmp_path / "head", {**safe_open(RELEASED, "pt").metadata(), "version": version})
    with pytest.raises(InvalidRequest, match=f"has head format {version}, .* upgrade"):
        load_head(tmp_path / "head")


@pytest.mark.parametrize(("field", "family"), [("dinov2_model", "DINOv2"), ("owlvit_model", "OWL-ViT")])
def test_a_head_that_does_not_name_a_model_that_it_reads_is_refused(tiny_model, tmp_path, field, family):
    save_head(dataclasses.replace(load_head(tiny_model / FILE_NAME), **{field: ""}), tmp_path / "head")
    with pytest.raises(InvalidRequest, match=f"other {family} weights"):
        Engine(tiny_model, "cpu", head=tmp_path / "head")
