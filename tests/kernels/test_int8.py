"""Each compiled kernel beside plain torch, in every instruction set that this processor has."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

from vision_decode.device.precision import choose_placement
from vision_decode.kernels.int8 import window_attention
from vision_decode.kernels.threads import use_threads
from vision_decode.kv.attention import PagedAttention
from vision_decode.kv.pages import KVShape, KVStore, Places
from vision_decode.models.layers import LayerNorm, Linear, add_attention, feed_forward, full_attention

CPU = torch.device("cpu")
PLAIN = choose_placement(CPU, "float32")


def error(got, expected):
    return float((got - expected).norm() / expected.norm())


@pytest.mark.parametrize("fused", ["nothing", "layer norm", "rms norm", "gate", "gelu", "silu", "sum"])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 64, 64), (5, 100, 37), (203, 576, 130)])
def test_a_product_matches_float32(int8, fused, rows, inputs, outputs):
    weight, bias = torch.randn(outputs, inputs) / inputs**0.5, torch.randn(outputs) / 4
    shift = torch.randn(inputs) if fused == "layer norm" else None
    norm = LayerNorm(torch.randn(inputs), shift, 1e-5, PLAIN) if "norm" in fused else None
    x, before = torch.randn(rows, inputs * (2 if fused == "gate" else 1)) + 0.5, torch.randn(rows, outputs)
    got, expected = (
        Linear(weight, bias, placement, norm=norm, gated=fused == "gate")(
            x, gelu=fused == "gelu", silu=fused == "silu", add_to=before.clone() if fused == "sum" else None
        )
        for placement in (int8, PLAIN)
    )
    assert error(got, expected) < 0.025  # rounding each side to about 30 steps a deviation costs 1.5%


@pytest.mark.parametrize("fused", ["nothing", "layer norm", "rms norm", "gate"])
def test_a_sample_spares_the_inputs_beside_one_that_is_always_large(int8, fused):
    weight, bias = torch.randn(70, 100), torch.randn(70)
    weight[:, 3] /= 100
    shift = torch.randn(100) / 4 if fused == "layer norm" else None
    before = {
        "norm": LayerNorm(torch.ones(100), shift, 1e-5, PLAIN) if "norm" in fused else None,
        "gated": fused == "gate",
    }
    x = torch.randn(80, 200 if fused == "gate" else 100)
    x[:, 3] += 200
    plain = Linear(weight, bias, PLAIN, **before)
    without, fitted = (
        error(Linear(weight, bias, int8, sample=sample, **before)(x[40:]), plain(x[40:]))
        for sample in (None, plain.prepared(x[:40]))
    )
    assert fitted < min(0.025, without / 2)


def test_fine_weights_keep_small_groups_beside_a_large_one(int8):
    weight, x = torch.randn(70, 150), torch.randn(9, 150)
    weight[:, :64] *= 1000
    x[:, :64] = 0
    assert error(Linear(weight, None, int8, fine=True)(x), x @ weight.T) < 0.025


@pytest.mark.parametrize("fine", [False, True])
def test_a_row_gets_the_same_bits_in_any_batch(int8, fine):
    layer, x = Linear(torch.randn(200, 192), None, int8, fine=fine), torch.randn(145, 192)
    alone = torch.cat([layer(row[None]) for row in x])
    for rows in (*range(2, 14), 41, 42, 71, 72, 73, 144, 145):  # each size of tile, and around the ends of blocks
        assert torch.equal(layer(x[:rows]), alone[:rows]), rows


def normed(weight, placement, **options):
    norm = LayerNorm(torch.ones(weight.shape[1]), torch.zeros(weight.shape[1]), 1e-5, PLAIN)
    return Linear(weight, None, placement, norm=norm, **options)


@pytest.mark.parametrize("inputs", [384, 768])
def test_a_mixed_product_spares_the_neighbours_of_an_outlier_in_the_weights_and_in_a_row(int8, inputs):
    weight, x = torch.randn(70, inputs), torch.randn(79, inputs)
    weight[:, 100] *= 20
    x[:, 3] *= 20
    apart, mixed = (error(normed(weight, int8, mixed=mixed)(x), normed(weight, PLAIN)(x)) for mixed in (False, True))
    assert mixed < min(0.02, apart)


def test_a_mixed_row_gets_the_same_bits_in_any_batch_and_keeps_its_nan_to_itself(int8):
    layer, x = normed(torch.randn(70, 128), int8, mixed=True), torch.randn(80, 128)
    x[4, 9] = torch.nan
    alone = torch.cat([layer(row[None]) for row in x])
    assert alone.isnan().all(1).nonzero().tolist() == [[4]]
    for rows in (2, 5, 6, 7, 73, 80):
        torch.testing.assert_close(layer(x[:rows]), alone[:rows], rtol=0, atol=0, equal_nan=True)


def test_the_sums_of_a_long_mixed_row_do_not_overflow(int8):
    x = torch.randn(6, 4096).sign()
    got, expected = (normed(x, placement, mixed=True)(x) for placement in (int8, PLAIN))
    torch.testing.assert_close(got.diagonal(), expected.diagonal(), rtol=0.02, atol=0)


@pytest.mark.parametrize("shape", [(3,), (150,), (2, 65)])
def test_fused_attention_gives_the_bits_of_its_three_steps(int8, shape):
    qkv, out = normed(torch.randn(384, 128) / 11, int8, mixed=True), Linear(torch.randn(128, 128), None, int8)
    x = torch.randn(*shape, 128)
    expected = out(full_attention(qkv(x), 2, in_int8=True), add_to=x.clone())
    add_attention(qkv, out, x, 2)
    assert torch.equal(x, expected)


def test_extreme_values_do_not_overflow_and_zeros_stay_zero(int8):
    layer = Linear(torch.tensor([[1.0] * 128, [-1.0] * 128, [0.0] * 128]), None, int8)
    got = layer(torch.tensor([[-3.0] * 128, [0.0] * 128]))
    torch.testing.assert_close(got, torch.tensor([[-384.0, 384, 0], [0, 0, 0]]))


def test_the_largest_weights_on_neighbouring_inputs_do_not_saturate(int8):
    x = torch.zeros(5, 64)
    x[:, :2] = torch.tensor([[1, 1], [1, -1], [1, 0.004], [-0.5, -0.5], [0.503, 0.497]])
    got = Linear(torch.ones(1, 64), None, int8)(x)
    torch.testing.assert_close(got, x.sum(1, keepdim=True), atol=0.02, rtol=0)


@pytest.mark.parametrize("tails", [0, 0.5, 1, 2, 4])
def test_inputs_that_match_their_weights_give_the_largest_sums_without_overflow(int8, tails):
    x = torch.randn(200, 64).sign() * torch.randn(200, 64).abs() ** tails
    x[100:] = x[100:].abs()
    layer, squares = Linear(x, None, int8), x.square().sum(1)
    for sign in (1, -1):
        torch.testing.assert_close(layer(sign * x).diagonal(), sign * squares, rtol=0.02, atol=0)


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_a_fused_feed_forward_gives_the_bits_of_its_two_products(int8, activation):
    up = Linear(torch.randn(150, 96), torch.randn(150), int8, norm=LayerNorm(torch.randn(96), None, 1e-5, PLAIN))
    down, x = Linear(torch.randn(96, 150), torch.randn(96), int8), torch.randn(2, 53, 96)
    expected = down(up(x, **{activation: True}), add_to=x.clone())
    assert torch.equal(feed_forward(up, down, x, activation), expected)


def test_any_threads_give_the_same_bits_from_either_pool_and_for_callers_at_once(int8):
    layer, x = Linear(torch.randn(384, 128), None, int8), torch.randn(150, 128)

    def compute(threads):
        torch.get_num_threads()  # torch sets a new thread's count on first use
        use_threads(*threads)
        return full_attention(layer(x), 2, in_int8=True)

    with ThreadPoolExecutor(2) as callers:
        alone, *shared = callers.map(compute, [(1, 1), (3, 3), (1, 2), (1, 7), (1, 7), (1, 3)])
    assert all(torch.equal(result, alone) for result in shared)


def test_a_wrong_shape_never_reaches_the_kernel(int8):
    with pytest.raises(ValueError, match="cannot take"):
        Linear(torch.randn(8, 64), None, int8)(torch.randn(2, 32))


@pytest.mark.parametrize(("shape", "size"), [((256,), 64), ((109,), 64), ((3,), 16), ((3, 49), 96), ((2, 65), 128)])
def test_image_attention_matches_float32(int8, shape, size):
    q, k, v = torch.randn(3, *shape, 2, size)
    k[..., :3] += 20  # keys share large offsets in real towers
    weights = (torch.einsum("...qhd,...khd->...hqk", q, k) / size**0.5).softmax(-1)
    expected = torch.einsum("...hqk,...khd->...qhd", weights, v).flatten(-2)
    qkv = torch.stack([q, k, v], dim=-3).flatten(-3)
    assert 1e-4 < error(full_attention(qkv, 2, in_int8=True), expected) < 0.03
    assert error(full_attention(qkv, 2), expected) < 1e-4


@pytest.mark.parametrize(("side", "stride", "size"), [(4, 1, 16), (4, 2, 96), (7, 1, 32), (6, 2, 128), (14, 1, 16)])
def test_attention_in_windows_matches_float32_on_a_padded_grid(int8, side, stride, size):
    qkv, padding = torch.randn(8, 12, 6 * size), torch.randn(6 * size)
    padded, expected = padding.repeat(8 + side, 12 + side, 1), torch.zeros(8 + side, 12 + side, 2 * size)
    padded[:8, :12] = qkv
    for top, left in itertools.product(range(0, 8, side), range(0, 12, side)):
        q, k, v = padded[top : top + side, left : left + side].permute(2, 0, 1).chunk(3)
        q, k, v = (part.reshape(2, size, -1).mT for part in (F.max_pool2d(q, stride), k, v))
        window = expected[top // stride :, left // stride :][: side // stride, : side // stride]
        window[:] = F.scaled_dot_product_attention(q, k, v).transpose(0, 1).reshape(window.shape)
    got = window_attention(qkv, padding, 2, side, stride)
    torch.testing.assert_close(got, expected[: 8 // stride, : 12 // stride], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [32, 64, 72, 80, 128, 256])
def test_paged_attention_matches_attention_over_each_row(int8, size):
    store = KVStore(KVShape(2, 2, size, torch.bfloat16), 4, CPU)
    store.cells.normal_()
    order = torch.randperm(64)
    table, spans = torch.stack([order[:20], order[20:40]]), [(1, 17), (3, 20)]
    positions, cells = torch.tensor([16, 17, 18, 19]), order[[16, 37, 38, 39]]
    q, k, v = torch.randn(4, 6, size), torch.randn(4, 2, size), torch.randn(4, 2, size)
    got = PagedAttention(store, spans, Places(table.flatten(), torch.tensor([0, 20, 20, 20]), positions, cells))(
        1, q, k, v
    )
    assert torch.equal(store.cells[1][:, cells], torch.stack([k, v]).bfloat16())
    for token, row in enumerate([0, 1, 1, 1]):
        keys, values = store.cells[1][:, table[row, : positions[token] + 1]].float().transpose(1, 2)
        expected = F.scaled_dot_product_attention(q[token, :, None], keys, values, enable_gqa=True)
        torch.testing.assert_close(got[token], expected.flatten(), atol=1e-4, rtol=1e-4)
