"""Compiled sampling beside torch's."""

import pytest
import torch

from vision_decode.device.threaded import ThreadedDevice
from vision_decode.engine.sampling import sample_text, sample_text_compiled
from vision_decode.engine.slot import Slot


def sampled(sample, logits, masks, draws=None):
    device = ThreadedDevice()
    device.close()
    slot = Slot(device, rows=len(logits), tokens=1, context=1, vocabulary=logits.shape[1])
    slot.text_masks.device[:] = masks
    slot.draws.device[:] = 0 if draws is None else draws
    sample(logits, slot, drawn=draws is not None)
    return slot.samples.device, slot.beliefs.device


def random_masks(rows, size):
    return torch.randint(-(2**31), 2**31, (rows, -(-size // 32)), dtype=torch.int32)


@pytest.mark.parametrize("size", [37, 64, 49280])
@pytest.mark.parametrize("draws", [None, [[0, 1, 0], [0.8, 0.9, 0.7]] * 3], ids=["greedy", "some drawn"])
def test_tokens_and_beliefs_match_torchs(int8, size, draws):
    logits, masks = 4 * torch.randn(6, size), random_masks(6, size)
    logits[0] = logits[0].round().clamp(max=2)  # ties, of which the first wins
    logits[2, 1], masks[2, 0] = 80, 1  # the model is sure of an illegal token
    draws = draws and torch.tensor(draws)
    got, expected = (sampled(sample, logits, masks, draws) for sample in (sample_text_compiled, sample_text))
    assert got[0].equal(expected[0])
    torch.testing.assert_close(got[1], expected[1], rtol=1e-4, atol=0)


def test_a_row_with_nothing_to_choose_has_no_mass_and_spares_the_others(int8):
    logits, masks = torch.randn(4, 37), torch.full((4, 2), -1, dtype=torch.int32)
    masks[0] = torch.tensor([0, -32])  # only bits past the vocabulary
    logits[1, 5], logits[2, 36] = torch.nan, torch.inf
    _, beliefs = sampled(sample_text_compiled, logits, masks)
    assert beliefs[:, 0].isnan().tolist() == [True, True, True, False]
