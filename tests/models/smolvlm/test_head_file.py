"""Each `version_N/` holds a small head written by the code of that format, and what that code scored with it."""

import json
from pathlib import Path

import pytest
import torch

from vision_decode.models.smolvlm.backbone import ImageEvidence, PhraseEvidence
from vision_decode.models.smolvlm.head_file import VERSION, load_head


def wave(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float64).square().sin().float().view(shape)


def best_of(head):
    scene = head.scene(ImageEvidence(wave(3, 16, 8), wave(3, 4, 8), wave(3, 16, 6)))
    logits = head.score(
        scene, PhraseEvidence(wave(2, 6, 4) - 2, wave(2, 3, 8), wave(2, 8), wave(2)), torch.tensor([-1, 1])
    )
    return torch.cat([logits.amax(1, keepdim=True), scene.boxes[logits.argmax(1)]], dim=1)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_head_of_each_format_scores_as_it_did(version):
    folder = Path(__file__).with_name(f"version_{version}")
    expected = torch.tensor(json.loads((folder / "best.json").read_text()))
    torch.testing.assert_close(best_of(load_head(folder / "head.safetensors").head), expected, atol=1e-4, rtol=1e-4)
