import functools
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from pydantic import BaseModel

from tests.fakes.hash_model import picture
from tests.fakes.tiny_detectors import FIXED, OPEN, write_tiny_detector
from vision_decode import Box, Engine, InvalidRequest
from vision_decode.device.precision import choose_placement
from vision_decode.models.finders.transformers.model import load
from vision_decode.models.registry import ModelOptions

PHOTO = picture(0, (120, 80))
SIZE = [(80, 120)]
NEED_THE_EXTRA = ("rf-detr", "omdet-turbo", "sam3")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    @functools.cache
    def written(family):
        if family in NEED_THE_EXTRA:
            pytest.importorskip("timm")
        folder = tmp_path_factory.mktemp(family) / "model"
        return folder, *write_tiny_detector(family, folder)

    return written


@torch.no_grad()
def candidates(folder, phrases, dtype="float32", photo=PHOTO):
    """For each phrase, rows of a score and a box."""
    finder = load(folder, choose_placement(torch.device("cpu"), dtype), ModelOptions())
    *_, (corners, scores) = (stage() for stage in finder.find(photo, phrases).stages)
    return torch.cat([scores[..., None], corners], dim=-1)


def rows_of(found):
    return torch.cat([found["scores"][:, None], (found["boxes"] / torch.tensor([120, 80] * 2)).clamp(0, 1)], dim=1)


def assert_among(theirs, ours):
    assert len(theirs)
    assert torch.cdist(theirs, ours, p=float("inf")).amin(1).max() < 1e-4


@pytest.mark.parametrize("family", FIXED)
@torch.no_grad()
def test_a_fixed_class_family_gives_what_transformers_gives(checkpoint, family):
    folder, model, processor = checkpoint(family)
    output = model(**processor(PHOTO, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(output, threshold=0, target_sizes=SIZE)
    ours = candidates(folder, ["person", "sofa", "hard hat", "cup", "mug"])
    for label in set(found["labels"].tolist()) - {0}:
        assert_among(rows_of(found)[found["labels"] == label], ours[label - 1])
    assert found["labels"].any()


@pytest.mark.parametrize("family", ["grounding-dino", "llmdet"])
@torch.no_grad()
def test_grounding_dino_scores_a_phrase_by_its_own_tokens(checkpoint, family):
    folder, model, image_processor = checkpoint(family)
    processor = transformers.GroundingDinoProcessor(image_processor, transformers.AutoTokenizer.from_pretrained(folder))
    inputs = processor(PHOTO, [["cat", "red cup"]], return_tensors="pt")
    output, ours = model(**inputs), candidates(folder, ["Cat", "a red cup"])
    logits = output.logits
    for own, tokens in zip(ours, (slice(1, 4), slice(5, 11)), strict=True):  # [CLS] c a t . r e d c u p . [SEP]
        output.logits = torch.full_like(logits, -torch.inf)
        output.logits[..., tokens] = logits[..., tokens]
        (found,) = processor.post_process_grounded_object_detection(output, inputs.input_ids, -1, target_sizes=SIZE)
        assert_among(rows_of(found), own)
    assert not torch.allclose(*ours)


def test_more_phrases_than_one_text_holds_are_all_scored(checkpoint):
    phrases = [letter * 60 for letter in "abcdefg"]
    ours = candidates(checkpoint("grounding-dino")[0], phrases)
    assert torch.equal(ours[4:], candidates(checkpoint("grounding-dino")[0], phrases[4:]))
    assert ours[..., 0].amax(1).min() > 0


@torch.no_grad()
def test_owlv2s_boxes_are_of_the_picture_and_not_of_its_padded_square(checkpoint):
    folder, model, image_processor = checkpoint("owlv2")
    processor = transformers.Owlv2Processor(image_processor, transformers.AutoTokenizer.from_pretrained(folder))
    for phrase, own in zip(["cat", "cup"], candidates(folder, ["cat", "cup"]), strict=True):
        output = model(**processor(PHOTO, [[phrase]], max_length=16, return_tensors="pt"))
        (found,) = processor.post_process_grounded_object_detection(output, threshold=0, target_sizes=SIZE)
        assert_among(own[:1], rows_of(found))
        assert_among(own[:, 1:], rows_of(found)[:, 1:])


@torch.no_grad()
def test_omdet_turbo_gives_what_transformers_gives(checkpoint):
    folder, model, image_processor = checkpoint("omdet-turbo")
    processor = transformers.OmDetTurboProcessor(image_processor, transformers.AutoTokenizer.from_pretrained(folder))
    output = model(**processor(PHOTO, ["cat", "cup"], return_tensors="pt"))
    found = processor.post_process_grounded_object_detection(output, None, 0, 1.0, SIZE, max_num_det=24)[0]
    for label, own in enumerate(candidates(folder, ["cat", "cup"])):
        assert_among(own[:1], rows_of(found)[found["labels"] == label])


@torch.no_grad()
def test_sam3_gives_what_transformers_gives(checkpoint):
    folder, model, image_processor = checkpoint("sam3")
    processor = transformers.Sam3Processor(image_processor, transformers.AutoTokenizer.from_pretrained(folder))
    for phrase, own in zip(["cat", "cup"], candidates(folder, ["cat", "cup"]), strict=True):
        inputs = processor(PHOTO, phrase, return_tensors="pt")
        inputs.pop("original_sizes")
        assert_among(rows_of(processor.post_process_object_detection(model(**inputs), 0, SIZE)[0]), own)


@pytest.mark.parametrize("family", [*FIXED, *OPEN])
def test_int8_stays_near_float32(checkpoint, family):
    exact, rounded = (candidates(checkpoint(family)[0], ["person", "cup"], dtype) for dtype in ("float32", "int8"))
    assert not torch.equal(exact, rounded)
    assert torch.cdist(exact[0], rounded[0], p=float("inf")).amin(1).median() < 0.05


def test_a_fine_tune_that_pads_has_its_boxes_read_as_its_labels_were_written(checkpoint, tmp_path):
    folder, model, _ = checkpoint("detr")
    sizes = {"size": {"max_height": 96, "max_width": 96}, "pad_size": {"height": 96, "width": 96}}
    processor = transformers.DetrImageProcessorPil(**sizes, do_pad=True)
    labelled = {"image_id": 0, "annotations": [{"bbox": [30, 20, 60, 40], "category_id": 1, "area": 2400}]}
    (label,) = processor(PHOTO, annotations=labelled, return_tensors="pt")["labels"][0]["boxes"]
    model = type(model).from_pretrained(folder)
    model.bbox_predictor.layers[-1].weight.data.zero_()
    model.bbox_predictor.layers[-1].bias.data = label.logit()  # as if it had learned that label perfectly
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    assert candidates(tmp_path, ["person"])[0, 0, 1:].tolist() == pytest.approx([0.25, 0.25, 0.75, 0.75], abs=0.01)


def test_plurals_and_synonyms_reach_a_class_and_its_own_labels_stay_apart(checkpoint):
    names = ["person", "The People", "sofa", "couches", "Hard_Hat", "hard hats", "cup", "mug"]
    found = candidates(checkpoint("detr")[0], names)
    assert [torch.equal(*pair) for pair in found.split(2)] == [True, True, True, False]


def test_another_name_is_refused_with_the_finders_own_and_harms_no_later_request(checkpoint):
    with Engine(checkpoint("detr")[0], "cpu", "float32") as engine:
        with pytest.raises(InvalidRequest, match=r"look for 'giraffe'.*: cup, hard hat, mug, person, sofa$"):
            engine.detect(PHOTO, ["person", "giraffe"])
        for size in ((1, 1), (3000, 2)):
            assert engine.detect(Image.new("RGB", size), "person", threshold=0).objects


def test_classes_that_coco_names_but_never_labels_are_refused(checkpoint, tmp_path):
    _, model, processor = checkpoint("detr")
    unlabelled = "12 street sign,26 hat,29 shoe,30 eye glasses,45 plate,66 mirror,68 window,69 desk,71 door,83 blender"
    labels = {n: f"thing {n}" for n in range(91)} | {int(each[:2]): each[3:] for each in unlabelled.split(",")}
    config = type(model.config)(**model.config.to_dict() | {"id2label": labels, "label2id": None})
    for part in (type(model)(config), processor):
        part.save_pretrained(tmp_path)
    with pytest.raises(InvalidRequest, match="cannot look for 'door'"):
        candidates(tmp_path, ["thing 1", "door"])


def test_tiles_descriptions_masks_and_records_work_on_top(checkpoint, tiny_model):
    class Cup(BaseModel):
        where: Box

    class Table(BaseModel):
        cups: list[Cup]

    with Engine(tiny_model, "cpu", "float32", finder=checkpoint("d-fine")[0]) as engine:
        cups = engine.detect(PHOTO, "cup").objects
        assert cups
        assert engine.stats()["prefix_misses"] == 0
        assert engine.detect(PHOTO, "cup", threshold=0, tiles=2).objects not in ([], cups)
        (leftmost,) = engine.detect(PHOTO, "the leftmost cup").objects
        assert leftmost.corners in [cup.corners for cup in cups]
        assert engine.segment(PHOTO, "cup", max_objects=1).objects[0].mask.shape == (80, 120)
        assert np.allclose(engine.extract(PHOTO, Table).value.cups[0].where.corners, cups[0].corners, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "lost", "message"),
    [("detr", "preprocessor_config.json", "preprocessor_config"), ("owlv2", "vocab.json", "tokenizer")],
)
def test_a_folder_that_lacks_a_file_is_refused(checkpoint, tmp_path, family, lost, message):
    folder = shutil.copytree(checkpoint(family)[0], tmp_path / "model", ignore=shutil.ignore_patterns(lost, "merges*"))
    with pytest.raises(InvalidRequest, match=message):
        Engine(folder, "cpu")


def test_a_checkpoint_that_needs_timm_names_the_extra(checkpoint, tmp_path):
    if transformers.utils.is_timm_available():
        pytest.skip("timm is installed")
    folder = shutil.copytree(checkpoint("detr")[0], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"backbone_config": None, "backbone": "resnet50"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InvalidRequest, match=r"vision-decode\[torchvision\]"):
        Engine(folder, "cpu")
