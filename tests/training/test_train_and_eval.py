import json
import random

import pytest
from PIL import Image, ImageDraw
from safetensors import safe_open
from safetensors.torch import load_file

from vision_decode.cli.main import main
from vision_decode.models.finders.region_head.file import PACKAGED, load_head

COLOURS = {"cat": "red", "dog": "blue"}


def write_squares(folder, count, seed):
    rng, images, labels = random.Random(seed), [], []
    (folder / "images").mkdir(parents=True)
    for index in range(count):
        image, name = Image.new("RGB", (64, 64), "grey"), rng.choice(list(COLOURS))
        size, x, y = rng.randint(18, 26), rng.randint(0, 38), rng.randint(0, 38)
        ImageDraw.Draw(image).rectangle((x, y, x + size - 1, y + size - 1), COLOURS[name])
        image.save(folder / "images" / f"{index}.png")
        images.append({"id": index, "file_name": f"{index}.png", "width": 64, "height": 64})
        labels.append({"image_id": index, "category_id": name, "bbox": [x, y, size, size]})
    categories = [{"id": name, "name": name} for name in COLOURS]
    (folder / "annotations.json").write_text(
        json.dumps({"images": images, "annotations": labels, "categories": categories})
    )
    return folder


def test_a_trained_head_finds_squares_in_new_pictures_and_a_second_run_redoes_nothing(
    tiny_model, tmp_path, capsys, monkeypatch
):
    model, head = ["--model", str(tiny_model)], tmp_path / "head.safetensors"
    train = ["train", str(write_squares(tmp_path / "train", 96, 0)), "--out", str(head), "--epochs", "4", *model]
    train += ["--from-scratch", "--views", "2"]
    assert main(train) == 0
    capsys.readouterr()
    assert main(["eval", str(write_squares(tmp_path / "test", 16, 1)), "--head", str(head), "--json", *model]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["model"]["ap50"] > 40 > 15 > figures["centre_box"]["ap50"]

    first = load_file(head)
    monkeypatch.setattr("vision_decode.training.features._save", None)
    monkeypatch.setattr("vision_decode.training.fitting._step", None)
    assert main(train) == 0
    assert all(tensor.equal(first[name]) for name, tensor in load_file(head).items())


def test_a_head_is_tuned_on_a_new_class_from_a_yolo_folder_and_eval_draws_the_result(tiny_model, tmp_path, capsys):
    model, head = ["--model", str(tiny_model)], tmp_path / "head.safetensors"
    folders = [
        as_yolo(write_squares(tmp_path / name, count, count), ["nut", "bolt"]) for name, count in (("a", 30), ("b", 12))
    ]
    assert main(["train", str(folders[0]), "--out", str(head), "--views", "2", *model]) == 0
    assert load_head(head).head.shape.names == ("cat", "dog", "bolt", "nut")
    capsys.readouterr()
    scores = []
    for flags in ([], ["--head", str(head)]):
        assert main(["eval", str(folders[1]), "--json", "--draw", str(tmp_path / "drawn"), *flags, *model]) == 0
        scores.append(json.loads(capsys.readouterr().out)["model"]["ap50"])
    assert scores[1] > scores[0] + 15
    untouched = []
    for flags in ([], ["--head", str(head)]):
        assert (
            main(["detect", str(folders[1] / "images/0.png"), "--object", "cat", "--threshold", "0", *flags, *model])
            == 0
        )
        untouched.append(capsys.readouterr().out)
    assert untouched[0] == untouched[1]
    assert Image.open(tmp_path / "drawn" / "precision-recall.png").width > 500
    assert (tmp_path / "drawn" / "worst-1.png").exists()


def test_a_head_from_another_run_is_kept_unless_the_user_says_to_replace_it(tiny_model, tmp_path, capsys):
    head, folder = tmp_path / "head", write_squares(tmp_path / "photos", 8, 0)
    train = ["train", str(folder), "--model", str(tiny_model), "--out", str(head), "--epochs", "1", "--views", "1"]
    assert main([*train, "--limit", "4"]) == 0
    assert len(list(tmp_path.glob("head.cache/*/" + "?" * 24 + "-0.safetensors"))) == 4
    printed, first = capsys.readouterr().out, head.read_bytes()
    cats = (folder / "annotations.json").read_text().count('"category_id": "cat"')
    assert printed.startswith(f"Read {folder / 'annotations.json'} (COCO): 8 photos\n8 boxes")
    assert f" {cats}  cat\n" in printed
    assert main(train) == 2
    assert f"{head} exists" in capsys.readouterr().err
    assert head.read_bytes() == first
    assert main([*train, "--replace"]) == 0
    assert head.read_bytes() != first


def test_training_from_a_head_of_format_3_keeps_its_names(tiny_model, head_of_format_3, tmp_path, capsys):
    train = ["train", str(write_squares(tmp_path / "photos", 4, 0)), "--model", str(tiny_model), "--epochs", "1"]
    assert main([*train, "--head", str(head_of_format_3), "--out", str(tmp_path / "head")]) == 0
    assert "of format 3" in capsys.readouterr().err
    new, old = (load_head(file).head for file in (tmp_path / "head", head_of_format_3))
    assert new.shape.names == ("cat", "dog", "bolt")
    assert new.own.corrections[2].tolist() == pytest.approx(old.corrections[0].tolist(), abs=1e-3)


def as_yolo(folder, names):
    (folder / "labels").mkdir()
    for label in json.loads((folder / "annotations.json").read_text())["annotations"]:
        x, y, width, height = (value / 64 for value in label["bbox"])
        line = f"{list(COLOURS).index(label['category_id'])} {x + width / 2} {y + height / 2} {width} {height}"
        (folder / "labels" / f"{label['image_id']}.txt").write_text(line)
    (folder / "annotations.json").unlink()
    (folder / "classes.txt").write_text("\n".join(names))
    return folder


def test_the_packaged_head_is_format_4_and_small():
    assert safe_open(PACKAGED, "pt").metadata()["version"] == "4"
    assert PACKAGED.stat().st_size < 15e6
    assert "zebra" in load_head(PACKAGED).head.shape.names


def test_a_head_of_another_model_is_refused(tiny_model, tmp_path, capsys):
    folder = write_squares(tmp_path, 1, 0)
    assert main(["eval", str(folder), "--model", str(tiny_model), "--head", str(PACKAGED)]) == 2
    assert "trained on other DINOv2 weights" in capsys.readouterr().err
