from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fakes.hash_model import HashModel, picture
from tests.fakes.scripted_model import ScriptedModel
from tests.fakes.tokenizer import END_ID, SPECIAL
from vision_decode import Engine
from vision_decode.requests import Query, Request, Sampling


def stream(model, **sampling):
    chunks = []
    with Engine(model) as engine:
        result = engine.submit(Request(picture(0), Query("What?", Sampling(**sampling))), chunks.append).result(60)
    return chunks, result


@pytest.mark.parametrize("leading_space", [False, True])
def test_a_stream_never_splits_a_character(leading_space):
    chunks, result = stream(ScriptedModel("猫 🙂 café", leading_space=leading_space))
    assert chunks[0] == "猫"
    assert ("".join(chunks), result.text, result.finish) == ("猫 🙂 café", "猫 🙂 café", "stop")


@pytest.mark.parametrize(("budget", "text"), [(1, ""), (3, "猫"), (4, "猫"), (5, "猫"), (6, "猫猫")])
def test_a_limit_inside_a_character_drops_that_character(budget, text):
    chunks, result = stream(ScriptedModel("猫猫猫"), max_tokens=budget)
    assert ("".join(chunks), result.text, result.finish) == (text, text, "limit")


@pytest.mark.parametrize("seed", range(6))
def test_the_chunks_of_random_bytes_add_up_to_the_text(seed):
    chunks, result = stream(HashModel(end_bias=0), max_tokens=60, temperature=1, seed=seed)
    assert "".join(chunks) == result.text != ""


def test_special_tokens_are_never_sampled_or_fed_from_a_question():
    model = ScriptedModel("a cup", special_logit=50.0)
    with Engine(model) as engine:
        assert engine.query(picture(0), "<image><|im_start|>").text == "a cup"
    assert min(model.fed - {END_ID}) >= len(SPECIAL)


def test_a_seed_gives_the_same_text_alone_in_a_batch_and_unpipelined():
    def ask(engine, seed):
        return engine.query(picture(0), "What?", max_tokens=20, temperature=seed % 3, top_p=0.9, seed=seed).text

    with Engine(HashModel(end_bias=0), pipelined=False) as blocking:
        alone = [ask(blocking, seed) for seed in range(12)]
    with Engine(HashModel(end_bias=0)) as engine, ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda seed: ask(engine, seed), range(12))) == alone
    assert len(set(alone)) == 9  # the four greedy ones agree


def test_without_a_seed_answers_differ():
    with Engine(HashModel(end_bias=-9)) as engine:
        assert len({engine.query(picture(0), "What?", max_tokens=20, temperature=1).text for _ in range(3)}) == 3


def test_sampled_texts_follow_the_models_probabilities():
    shares = {"ax": 0.4, "ay": 0.1, "bx": 0.1, "by": 0.4}  # two draws, which must be independent
    with Engine(ScriptedModel(shares)) as engine:
        requests = [Request(picture(0), Query("?", Sampling(4, 1.0, seed=seed))) for seed in range(600)]
        counts = Counter(answer.result(60).text for answer in [engine.submit(request) for request in requests])
    assert {text: count / 600 for text, count in counts.items()} == pytest.approx(shares, abs=0.055)
