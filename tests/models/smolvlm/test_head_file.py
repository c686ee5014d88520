"""`version_1/` holds a small head written by the code of format 1, and what that code scored with it."""

import json
from pathlib import Path

import torch

from vision_decode.models.smolvlm.backbone import ImageEvidence, PhraseEvidence
from vision_decode.models.smolvlm.head_file import load_head

VERSION_1 = Path(__file__).with_name("version_1")


def wave(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float64).square().sin().float().view(shape)


def best_of(head):
    scene = head.scene(ImageEvidence(wave(3, 16, 8), wave(3, 4, 8)))
    logits = head.score(
        scene, PhraseEvidence(wave(2, 6, 4) - 2, wave(2, 3, 8), wave(2, 8), wave(2)), torch.tensor([-1, 1])
    )
    return torch.cat([logits.amax(1, keepdim=True), scene.boxes[logits.argmax(1)]], dim=1)


def test_a_head_of_format_1_scores_as_it_did():
    expected = torch.tensor(json.loads((VERSION_1 / "best.json").read_text()))
    torch.testing.assert_close(best_of(load_head(VERSION_1 / "head.safetensors").head), expected, atol=1e-4, rtol=1e-4)
