import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field

pytestmark = pytest.mark.real_model


class Scene(BaseModel):
    is_animal: bool
    has_person: bool
    setting: Literal["indoors", "outdoors"]


@pytest.mark.parametrize(
    ("photo", "expected"),
    [
        ("cat", {"is_animal": True, "has_person": False}),
        ("astronaut", {"is_animal": False, "has_person": True}),
        ("coffee", {"is_animal": False, "has_person": False}),
        ("rocket", {"is_animal": False, "has_person": False, "setting": "outdoors"}),
    ],
)
def test_a_record_gets_right_values(real_engine, photos, photo, expected):
    assert real_engine.extract(photos / f"{photo}.jpg", Scene).value.model_dump(include=set(expected)) == expected


def test_a_studio_backdrop_is_indoors_or_unsure(real_engine, photos):
    record = real_engine.extract(photos / "astronaut.jpg", Scene)
    assert record.value.setting == "indoors" or "/setting" in record.unsure


@pytest.mark.parametrize(("photo", "kind"), [("cat", "cat"), ("coffee", "cup")])
def test_the_sample_schema_names_its_subject_and_boxes_what_detect_does(real_engine, photos, photo, kind):
    schema = json.loads((photos.parent / "extract_schema.json").read_text())
    value = real_engine.extract(photos / f"{photo}.jpg", schema).value
    best = real_engine.detect(photos / f"{photo}.jpg", kind, threshold=0, max_objects=1).objects[0]
    assert (value["kind"], value["is_animal"]) == (kind, kind == "cat")
    assert value["where"] == pytest.approx(vars(best), abs=0.02)


def test_a_choice_is_sure_of_a_plain_case(real_engine, photos):
    assert real_engine.extract(photos / "cat.jpg", Literal["dog", "cat", "car"]).probabilities["cat"] > 0.8


def test_each_person_is_found_and_judged_and_what_is_absent_is_null(real_engine, photos):
    class Person(BaseModel):
        is_smiling: bool
        wears_glasses: bool

    class Dog(BaseModel):
        colour: str

    class Photo(BaseModel):
        people: list[Person] = Field(description="All the people visible in the image")
        dog: Dog | None

    value = real_engine.extract(photos / "astronaut.jpg", Photo).value
    assert value == Photo(people=[Person(is_smiling=True, wears_glasses=False)], dog=None)
    assert real_engine.extract(photos / "coffee.jpg", Photo).value == Photo(people=[], dog=None)


@pytest.mark.parametrize("options", [("day", "night"), ("night", "day")])
def test_a_choice_is_the_same_in_either_order(real_engine, photos, options):
    assert real_engine.extract(photos / "cat.jpg", Literal[options], "When was this taken?").value == "day"


def test_each_kind_of_step_is_right_on_a_plain_photo(real_engine, photos):
    class Cup(BaseModel):
        material: Literal["wood", "ceramic", "plastic"]

    class Table(BaseModel):
        cup: Cup | None
        spoon_count: int
        no_entry_sign: bool
        drink: str
        seen: set[Literal["cat", "spoon", "cup"]]
        pair: tuple[Literal["coffee"], bool]

    record = real_engine.extract(photos / "coffee.jpg", Table)
    assert {step.kind for step in real_engine.explain(Table).steps} == {
        "find",
        "count",
        "ask",
        "choose",
        "read",
        "write",
    }
    assert (record.value.cup.material, record.value.spoon_count, record.value.no_entry_sign) == ("ceramic", 1, False)
    assert (record.value.drink.lower() in ("coffee", "espresso"), record.value.seen) == (True, {"cup", "spoon"})


def test_a_price_is_not_invented_for_a_photo_of_a_cat(real_engine, photos):
    class Offer(BaseModel):
        total: float
        animal: Literal["dog", "cat"]

    record = real_engine.extract(photos / "cat.jpg", Offer)
    assert (record.has_value, record.missing, record.partial) == (False, ["/total"], {"animal": "cat"})


def test_long_text_and_an_opinion_are_guessed_but_a_nullable_figure_is_not(real_engine, photos):
    class Review(BaseModel):
        scene: str = Field(min_length=100, max_length=200)
        confidence: float = Field(ge=0, le=1)
        weight_lbs: int | None

    record = real_engine.extract(photos / "cat.jpg", Review)
    assert (" cat " in record.value.scene, record.value.weight_lbs) == (True, None)
    assert "/confidence" in record.unsure


@pytest.mark.parametrize(
    ("case", "image", "value"),
    [
        ("absent-field", "invoice", {"total": 86.4, "due_date": None, "purchase_order_number": None}),
        ("default-ignored", "invoice", {"total": 86.4}),
        ("negative-amounts", "brackets", {"total": -64.2}),
        ("negative-amounts", "control", {"total": -64.2}),
        ("spaced-thousands", "euro", {"total": 1482.6}),
        ("foreign-months", "italian", {"date": "2022-05-09"}),
        ("turned-scan", "turned-90", {"invoice_number": "004721", "date": "2023-08-14", "total": 86.4}),
        ("turned-scan", "turned-180", {"invoice_number": "004721", "date": "2023-08-14", "total": 86.4}),
    ],
)
def test_print_is_read_as_it_stands(real_engine, shared, case, image, value):
    folder = shared / "cases" / "fields" / case
    assert real_engine.extract(folder / f"{image}.png", (folder / "schema.json").read_text()).value == value
