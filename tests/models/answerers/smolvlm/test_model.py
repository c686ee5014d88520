import dataclasses
import hashlib
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoTokenizer, Idefics3ForConditionalGeneration

from tests.fakes.hash_model import picture
from vision_decode import Engine, InvalidRequest
from vision_decode.datasets.photos import Photo
from vision_decode.models.finders.region_head.file import FILE_NAME
from vision_decode.models.registry import SHORT_NAMES
from vision_decode.requests import Locate, Query, Request, Sampling
from vision_decode.training.calibration import answers_of
from vision_decode.training.recipe import TrainingOptions, open_features

DEFAULT = SHORT_NAMES["smolvlm-256m"]


def transformers_answer(source, tile, question, max_tokens):
    content = [{"type": "image"}, {"type": "text", "text": question}]
    return transformers_reply(source, [{"role": "user", "content": content}], [tile], max_tokens)


def transformers_reply(source, messages, tiles, max_tokens, template=None):
    model = Idefics3ForConditionalGeneration.from_pretrained(source, dtype=torch.float32)
    tokenizer, vision = AutoTokenizer.from_pretrained(source), model.config.vision_config
    chat = tokenizer.apply_chat_template(messages, chat_template=template, add_generation_prompt=True, tokenize=False)
    tokens = "<image>" * (vision.image_size // vision.patch_size // model.config.scale_factor) ** 2
    chat = chat.replace("<image>", f"<fake_token_around_image><global-img>{tokens}<fake_token_around_image>")
    inputs = tokenizer(chat, return_tensors="pt", add_special_tokens=False)
    if tiles:
        inputs["pixel_values"] = torch.from_numpy(np.array(tiles)).permute(0, 3, 1, 2)[None] / 127.5 - 1
    end = tokenizer.convert_tokens_to_ids("<end_of_utterance>")
    never = [token for token, added in tokenizer.added_tokens_decoder.items() if added.special and token != end]
    ids = model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False, eos_token_id=end, suppress_tokens=never)
    return tokenizer.backend_tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :].tolist()).lstrip()


def assert_within_one_bin(got, expected):
    assert [box.label for box in got.objects] == [box.label for box in expected.objects]
    for a, b in zip(got.objects, expected.objects, strict=True):
        assert a.corners == pytest.approx(b.corners, abs=0.0045)  # one bin of centre and one of size
        assert a.score == pytest.approx(b.score, abs=1e-3)


@pytest.fixture(scope="module")
def tiny(tiny_model):
    with Engine(tiny_model, "cpu", "float32") as engine:
        yield engine


@pytest.fixture(scope="module")
def exact():
    with Engine(device="cpu", dtype="float32") as engine:
        yield engine


@pytest.mark.real_model  # for its template
@pytest.mark.parametrize(
    "turns",
    [
        [("user", ["what is it"])],
        [("system", ["be brief"]), ("user", [0, "what"]), ("assistant", ["a cat"]), ("user", ["why"])],
        [("user", [0, "what"]), ("assistant", ["a cat"]), ("user", ["one", 1, "two", 2])],
    ],
)
def test_a_chat_is_what_transformers_writes_from_the_template(tiny, tiny_model, turns):
    side = tiny._roles.answerer.info.image_side
    ours = [[part if isinstance(part, str) else picture(part, (side, side)) for part in parts] for _, parts in turns]
    theirs = [[{"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in ps] for ps in ours]
    ours_in_turn, theirs_in_turn = (
        [{"role": role, "content": parts} for (role, _), parts in zip(turns, contents, strict=True)]
        for contents in (ours, theirs)
    )
    tiles = [part for parts in ours for part in parts if not isinstance(part, str)]
    expected = transformers_reply(
        tiny_model, theirs_in_turn, tiles, 8, AutoTokenizer.from_pretrained(DEFAULT).chat_template
    )
    assert [tiny.chat(ours_in_turn, max_tokens=8).text for _ in range(2)] == [expected] * 2 != [""] * 2


def test_a_tiny_model_writes_what_transformers_writes(tiny, tiny_model):
    tile = picture(0, (64, 64))
    assert tiny.query(tile, "What is it?", max_tokens=30).text == transformers_answer(
        tiny_model, tile, "What is it?", 30
    )


@pytest.mark.real_model
def test_greedy_text_in_float32_equals_transformers(exact, photos):
    tile, question = Image.open(photos / "astronaut.jpg"), "Describe this image in detail."
    assert tile.size == (512, 512)
    text = exact.query(tile, question, max_tokens=40).text
    assert len(text.split()) > 20
    assert text == transformers_answer(DEFAULT, tile, question, 40)


@pytest.mark.real_model
def test_in_float32_an_answer_is_the_same_alone_blocking_and_in_a_mixed_batch(exact, photos):
    coffee, astronaut = photos / "coffee.jpg", photos / "astronaut.jpg"
    requests = [
        Request(coffee, Locate(["cup", "spoon", "saucer"], threshold=0.1)),
        Request(astronaut, Query("Who is this?", Sampling(8))),
        Request(astronaut, Locate(["person", "flag"], threshold=0.1)),
        Request(coffee, Query("What is in the cup?", Sampling(8))),
    ]
    together = [answer.result() for answer in [exact.submit(request) for request in requests]]
    with Engine(exact._roles, "cpu", "float32", pipelined=False) as blocking:
        alone = [blocking.run(request) for request in requests]
    assert together[1::2] == alone[1::2]
    for got, expected in zip(together[::2], alone[::2], strict=True):
        assert expected.objects
        assert_within_one_bin(got, expected)


def test_info_names_the_head_by_its_file(tiny, tiny_model):
    assert tiny.info()["head"] == "sha256:" + hashlib.sha256((tiny_model / FILE_NAME).read_bytes()).hexdigest()


def test_a_phrase_gets_the_same_boxes_alone_and_among_others(tiny):
    among = [tiny.submit(Request(picture(seed), Locate(["cat", "a red cup", "dog"], threshold=0.2))) for seed in (1, 2)]
    for seed, answer in zip((1, 2), among, strict=True):
        alone = [tiny.detect(picture(seed), phrase, threshold=0.2) for phrase in ("cat", "a red cup", "dog")]
        alone[0].objects.extend(alone[1].objects + alone[2].objects)
        assert len(alone[0].objects) > 3
        assert_within_one_bin(answer.result(), alone[0])


def test_the_engine_returns_the_boxes_that_training_scores(tiny, tiny_model, tmp_path):
    features, trained = open_features(TrainingOptions(tmp_path, str(tiny_model), "float32"))
    picture(4).save(file := tmp_path / "4.png")
    photo = Photo(file, *picture(4).size, {"kettle": [(0, 0, 1, 1)], "Dogs": [(0, 0, 1, 1)]})
    (answer,) = answers_of(trained.head, [photo], features)
    expected = [box for boxes in answer.boxes.values() for box in boxes[:2]]
    found = tiny.detect(file, list(photo.boxes), max_objects=2, threshold=0, tiles=1)
    assert_within_one_bin(found, dataclasses.replace(found, objects=expected))


def test_a_roi_finds_a_weaker_box_unchanged(tiny):
    weaker = tiny.detect(picture(5), "cat", max_objects=6, threshold=0).objects[-1]
    x, y = (weaker.x_min + weaker.x_max) / 2, (weaker.y_min + weaker.y_max) / 2
    assert tiny.detect(picture(5), "cat", threshold=0, roi=(x - 0.002, y - 0.002, x + 0.002, y + 0.002)).objects == [
        weaker
    ]


def test_a_search_leaves_the_language_model_idle(tiny, monkeypatch):
    monkeypatch.setattr(tiny._roles.answerer, "encode", None)
    assert len(tiny.detect(picture(6), "cat", max_objects=5, threshold=0).objects) == 5


def test_text_that_spells_a_special_token_stays_text(tiny):
    ids = tiny._roles.answerer.query_prompt("<end_of_utterance><image>").ids
    assert [token for token in ids if token < 5] == [tiny._roles.answerer.vocabulary.end_id]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "auto"])
def test_other_dtypes_see_what_float32_sees(tiny, tiny_model, dtype):
    with Engine(tiny_model, "cpu", dtype) as engine:
        found = engine.detect(picture(7), "cat", max_objects=5, threshold=0).objects
    best = tiny.detect(picture(7), "cat", max_objects=1, threshold=0).objects[0]
    assert any(box.corners == pytest.approx(best.corners, abs=0.03) for box in found)


def test_other_weights_answer_questions_and_find_objects_as_owlvit_alone_does(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model", ignore=shutil.ignore_patterns(FILE_NAME))
    with Engine(folder, "cpu") as engine:
        assert engine.query(picture(0), "What?", max_tokens=3).finish == "limit"
        found = engine.detect(picture(0, (64, 48)), "cat", threshold=0).objects
    with Engine(folder / "owlvit-base-patch32", "cpu", input_size=96) as alone:
        assert found == alone.detect(picture(0, (64, 48)), "cat", threshold=0).objects != []


@pytest.mark.parametrize("file", ["model.safetensors", FILE_NAME, "config.json", "tokenizer.json"])
def test_a_truncated_file_in_a_model_folder_is_refused_in_one_line(tiny_model, tmp_path, file):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / file).write_bytes((folder / file).read_bytes()[:200])
    with pytest.raises(InvalidRequest, match="model") as refusal:
        Engine(folder, "cpu")
    assert "\n" not in str(refusal.value)
