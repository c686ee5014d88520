"""Recorded decode steps, and what happens when a GPU cannot have them."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.fakes.cuda import PLAIN_FUSED, FakeCuda, plain_kernel
from tests.fakes.hash_model import picture
from tests.fakes.tiny_moondream import CONFIG, tiny_moondream
from tests.fakes.workload import answers, assert_same
from vision_decode import Engine
from vision_decode.device import recording
from vision_decode.device.precision import Placement
from vision_decode.engine.graphs import DecodeGraphs, batch_sizes
from vision_decode.images import read_source
from vision_decode.kv import in_place
from vision_decode.kv.pages import KVStore, Places
from vision_decode.models.answerers.moondream2.model import Moondream
from vision_decode.models.answerers.moondream2.random_weights import random_model
from vision_decode.models.answerers.smolvlm import model as smolvlm
from vision_decode.models.towers import TowerBlock
from vision_decode.requests import Locate, Query, Request, Sampling


@pytest.fixture(scope="module")
def expected():
    with Engine(tiny_moondream(), "cpu", "float32") as engine:
        return answers(engine)


@pytest.fixture
def cuda(monkeypatch):
    return FakeCuda(monkeypatch)


@pytest.mark.parametrize(
    ("max_rows", "sizes"), [(1, [1]), (6, [1, 2, 4, 6]), (16, [1, 2, 4, 8, 16]), (64, [1, 2, 4, 8, 16, 32, 48, 64])]
)
def test_batch_sizes_reach_the_largest_batch(max_rows, sizes):
    assert batch_sizes(max_rows) == sizes


def test_a_replay_follows_the_inputs_of_its_own_step(cuda, expected):
    class Counted(Moondream):
        calls = 0

        def decode(self, *inputs):
            self.calls += 1
            return super().decode(*inputs)

    model = tiny_moondream(Counted)
    with cuda.engine(lambda: model) as engine:
        recorded = len(cuda.graphs)
        model.answerer.calls = 0
        assert_same(answers(engine, at_once=False), expected)
        assert model.answerer.calls == 0  # no step ran the model's Python, not even one with a prompt
    assert len(cuda.graphs) == recorded


def test_a_prompt_longer_than_every_graph_is_launched_plainly(cuda):
    def ask(engine):
        return engine.query(picture(0), "what is this, " * 8, max_tokens=4).text

    with Engine(tiny_moondream(), "cpu", "float32") as engine:
        expected = ask(engine)
    with cuda.engine(tiny_moondream, _max_rows=1) as engine:
        assert ask(engine) == expected
        assert engine.stats()["replayed_steps"] == engine.stats()["steps"] + engine.stats()["abandoned_steps"] - 1
    assert cuda.faults == []


def test_padding_rows_write_no_live_kv(cuda):
    def cells_written(max_rows):
        with cuda.engine(tiny_moondream, _max_rows=max_rows, _kv_pages=32) as engine:
            store = engine._loop._store
            store.cells.fill_(torch.nan)
            engine.point(picture(0), ["a", "b", "c"], max_objects=3, threshold=0)
        return store.cells[:, :, : store.spare_cell], store.cells[:, :, store.spare_cell]

    (unpadded, _), (padded, spare) = cells_written(3), cells_written(4)
    assert spare.isfinite().all()
    torch.testing.assert_close(padded, unpadded, equal_nan=True)


def test_rows_that_share_an_image_read_the_same_cells_of_the_cache_itself(cuda, monkeypatch):
    seen = []

    def kernel(q, keys, values, table, spans):
        seen.append((keys.untyped_storage().data_ptr(), [table[first : first + 37].tolist() for first, _ in spans]))
        return plain_kernel(q, keys, values, table, spans)

    monkeypatch.setattr(in_place, "import_kernel", lambda: kernel)
    monkeypatch.setattr(DecodeGraphs, "prepare", lambda *_: None)  # a replay would not call `kernel`
    with cuda.engine(tiny_moondream) as engine:
        seen.clear()
        engine.point(picture(0), ["a", "b"], max_objects=1)
        assert seen
        for memory, prefixes in seen:
            assert memory == engine._loop._store.cells.data_ptr()
            assert prefixes == [list(range(37))] * len(prefixes)


def test_rows_that_skip_the_decoder_ride_beside_a_replay(cuda, monkeypatch, tiny_model, head_of_format_3):
    with Engine(tiny_model, "cpu", "float32", head=head_of_format_3) as engine:
        expected = answers(engine)
    mixed_steps = []

    class Replayed(smolvlm.SmolVLM):
        def forward(self, batch):
            mixed_steps.append(batch.hidden is not None and len(batch.rows) > batch.decoded)
            return super().forward(batch)

    monkeypatch.setattr(smolvlm, "SmolVLM", Replayed)
    with cuda.engine(lambda: tiny_model, head=head_of_format_3) as engine:
        assert_same(answers(engine), expected)
    assert any(mixed_steps)
    assert cuda.faults == []


def test_smolvlms_towers_and_region_head_run_no_python_once_recorded(cuda, monkeypatch, tiny_model):
    def boxes(engine):
        return [engine.detect(picture(seed), "cat", max_objects=2, threshold=0) for seed in (1, 2)]

    with Engine(tiny_model, "cpu", "float32") as engine:
        expected = boxes(engine)
    with cuda.engine(lambda: tiny_model) as engine:
        monkeypatch.setattr(TowerBlock, "update", None)
        monkeypatch.setattr(engine._roles.finder.owlvit.look, "_blocks", None)
        monkeypatch.setattr(engine._roles.finder, "_scorer", None)
        assert_same(boxes(engine), expected)
    assert cuda.faults == []


@pytest.mark.parametrize("family", ["smolvlm", "moondream"])
def test_waiting_images_pass_the_towers_together_and_each_gets_its_own_result(cuda, monkeypatch, tiny_model, family):
    build, sizes, stack = tiny_moondream if family == "moondream" else lambda: tiny_model, [], torch.stack

    def counted(tiles):
        sizes.append(len(tiles))
        return stack(tiles)

    def answers_at_once(engine):
        tasks = [Locate(("cat",), max_objects=2, threshold=0), Query("What?", Sampling(3))]
        futures = [engine.submit(Request(read_source(picture(seed)), tasks[seed % 2])) for seed in range(10)]
        return [future.result() for future in futures]

    with Engine(build(), "cpu", "float32") as engine:
        expected = answers_at_once(engine)
    with cuda.engine(build, _max_rows=16) as engine:
        monkeypatch.setattr(recording, "torch", SimpleNamespace(stack=counted))
        assert_same(answers_at_once(engine), expected)
    assert max(sizes) > 1
    assert family == "moondream" or sum(sizes) == 10  # a search needs only the finder's towers, and a query the others
    assert cuda.faults == []


def no_triton():
    raise ImportError("No module named 'triton'")


@pytest.mark.parametrize(
    "import_kernel",
    [
        no_triton,
        lambda: lambda q, keys, values, *rest: plain_kernel(q, values, keys, *rest),
        lambda: lambda q, keys, *rest: plain_kernel(q, keys, *rest) + 0 * keys.sum(),
    ],
    ids=["absent", "wrong", "reads unwritten cells"],
)
def test_a_bad_kernel_gives_way_to_plain_attention_with_a_warning(cuda, monkeypatch, caplog, expected, import_kernel):
    monkeypatch.setattr(in_place, "import_kernel", import_kernel)
    with cuda.engine(tiny_moondream) as engine:
        assert_same(answers(engine), expected)
        assert engine.stats()["attention_in_place"] == engine.stats()["replayed_steps"] == 0
    assert "the attention kernel cannot be used" in caplog.text
    assert cuda.faults == []


def test_a_failed_capture_gives_way_to_plain_launches_with_a_warning(cuda, monkeypatch, caplog, expected):
    graph = cuda.graph

    def fail_at_the_third(*args, **options):
        if len(cuda.graphs) == 3:
            raise torch.OutOfMemoryError("no room for a graph")
        return graph(*args, **options)

    monkeypatch.setattr(cuda, "graph", fail_at_the_third)
    with cuda.engine(tiny_moondream) as engine:
        assert_same(answers(engine), expected)
        assert (engine.stats()["attention_in_place"], engine.stats()["replayed_steps"]) == (1, 0)
    assert "no room for a graph" in caplog.text
    assert cuda.faults == []


def kernels_a_layer(model, kernels):
    """Operations that are not views, from one layer's attention to the next one's."""
    names = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            names.extend([] if operation.is_view else [operation.name()])
            return operation(*args, **(kwargs or {}))

    store, zero = KVStore(model.info.kv, 1, torch.device("cpu")), torch.zeros(1, dtype=torch.int64)
    given = store, plain_kernel, Places(zero, zero, zero, zero)
    attend = in_place.FusedStep(*given, kernels) if kernels else in_place.InPlaceAttention(*given)
    with Counting():
        model.decode(zero.expand(1, 3), zero, attend)
    first, second, *_ = (index for index, name in enumerate(names) if "attend" in name)
    return second - first


def test_a_layer_of_a_recorded_step_is_at_most_eight_kernels(tiny_model):
    with Engine(tiny_model, "cpu", "float16") as engine:
        models = (
            engine._roles.answerer,
            random_model(Placement(torch.device("cpu"), torch.float16), config=CONFIG).answerer,
        )
        counts = [[kernels_a_layer(model, kernels) for model in models] for kernels in (None, PLAIN_FUSED)]
    assert counts == [[28, 16], [8, 7]]


@pytest.mark.parametrize("moondream", [False, True])
def test_recorded_steps_are_fused(cuda, tiny_model, moondream):
    with cuda.engine(tiny_moondream if moondream else lambda: tiny_model, _max_rows=1):
        assert any("turn_and_attend" in operation.name() for operation, *_ in cuda.graphs[0]().operations)


@pytest.mark.parametrize(
    "wrong",
    [
        {"gate": lambda gate_up: PLAIN_FUSED.gate(gate_up.flip(1))},
        {"add_and_norm": lambda x, addends, *rest: PLAIN_FUSED.add_and_norm(x, [], *rest)},
        {"turn_and_attend": lambda qkv, turns, *rest: PLAIN_FUSED.turn_and_attend(qkv, turns.flip(0), *rest)},
        {"gate": None},
    ],
    ids=["gate", "residual", "rotary", "does not build"],
)
def test_a_bad_fused_kernel_gives_way_to_torch_with_a_warning(cuda, monkeypatch, caplog, tiny_model, wrong):
    monkeypatch.setattr(in_place, "import_kernels", lambda: SimpleNamespace(**vars(PLAIN_FUSED) | wrong))
    with Engine(tiny_model, "cpu", "float32") as engine:
        expected = engine.caption(picture(0), max_tokens=6).text
    with cuda.engine(lambda: tiny_model, _max_rows=1) as engine:
        assert engine.caption(picture(0), max_tokens=6).text == expected
        assert engine.stats()["replayed_steps"]
    assert "the fused kernels cannot be used" in caplog.text
