import json
import os
import unicodedata

import pytest

from tests.fakes.red_finder import with_red_box

NAMES = ["a, b.png", "sub/café 1.JPG", "z.png"]
ROWS = 'image,note\n"a, b.png",x\nsub/café 1.JPG,y\nz.png,z\n'
SEMICOLONS = "Nr;File Name;Wert\r\n1;a, b.png;1,5\r\n;;\r\n2; sub/café 1.JPG ;2,5\r\n\r\n3;z.png;3\r\n"
LINES = "\n".join(NAMES) + "\n"


def test_a_folder_gives_its_images_and_nothing_else(batch, folder_of, tmp_path):
    wanted = ["A.JPG", "deep/er/猫 1.png", "linked/far.png", "real/b.jpeg"]
    photos = folder_of("A.JPG", "deep/er/猫 1.png", "real/b.jpeg", ".hidden.png", ".cache/c.png", "@eaDir/thumb.jpg")
    folder_of("../elsewhere/far.png", "../beside.png")
    (photos / "._A.JPG").write_bytes(b"\0\5\26\7")
    (photos / "notes.txt").write_text("hello")
    links = {"deep/loop": photos, "up": tmp_path, "alias": "real", "self": "self", "linked": "../elsewhere"}
    for name, target in links.items():
        (photos / name).symlink_to(target)
    ran = batch(photos)
    assert (ran.status, ran.names) == (0, wanted)


def test_what_cannot_be_read_fails_with_its_cause(batch, folder_of):
    photos = folder_of("good.png")
    (photos / "dangling.jpg").symlink_to("nowhere.jpg")
    (photos / "empty.jpg").touch()
    os.mkfifo(photos / "pipe.jpg")
    ran = batch(photos)
    assert (ran.status, ran.names) == (1, ["good.png"])
    assert "No such file" in ran.failures["dangling.jpg"]
    assert "empty" in ran.failures["empty.jpg"].rpartition(".jpg")[2]
    assert "not a file" in ran.failures["pipe.jpg"]


def test_a_folder_that_cannot_be_listed_fails(batch, folder_of, monkeypatch):
    photos, scandir = folder_of("a.png", "locked/b.png"), os.scandir

    def denied(path):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", denied)  # root may list anything
    ran = batch(photos)
    assert ran.names == ["a.png"]
    assert "Permission denied" in ran.failures["locked/"]


def test_a_name_that_is_not_unicode_is_labelled_resumed_and_exported(batch, folder_of, finder):
    name = os.fsdecode(b"caf\xe9\n.png")
    photos = folder_of(name)
    batch(photos)
    ran = batch(photos, "--format", "coco,yolo,csv,label-studio,gallery")
    assert (ran.status, ran.names, len(finder.requests)) == (0, [name], 1)


@pytest.mark.parametrize("inside", ["job", "."])
def test_jobs_inside_the_input_are_not_labelled(batch, folder_of, inside):
    photos = folder_of("a.png", "trip/images/b.png")
    for out in (inside, inside, "other job"):
        ran = batch(photos, "--format", "yolo,gallery", out=photos / out)
        assert (ran.status, ran.names) == (0, ["a.png", "trip/images/b.png"])


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.jpg", ["a.jpg", "b.JPG"]),
        ("**/*.jpg", ["a.jpg", "b.JPG", "x [1]/d.jpg", "x [1]/y/e.jpg"]),
        ("*/*", ["x [1]/d.jpg"]),
        ("x [1]/*.jpg", ["d.jpg"]),
        ("[ac].*", ["a.jpg", "c.png"]),
        ("c.png", ["c.png"]),
    ],
)
def test_a_glob_names_images_from_the_folder_above_its_first_wildcard(batch, folder_of, pattern, names):
    photos = folder_of("a.jpg", "b.JPG", "c.png", ".h.jpg", "x [1]/d.jpg", "x [1]/y/e.jpg")
    (photos / "x [1]" / "loop").symlink_to(photos)
    assert batch(photos / pattern).names == names


def test_an_input_with_no_images_is_refused(batch, command, folder_of, tmp_path, out):
    photos = folder_of("a.png")
    batch(photos / "*.gif").refused("found no images")
    batch(tmp_path / "missing").refused("does not exist")
    command("batch", "a.png", "b.png", "--object", "x", "--out", out).refused("quotes around a glob")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.txt", LINES.encode()),
        ("list.txt", LINES.replace("\n", " \r\n\r\n").encode("utf-8-sig")),
        ("list.txt", LINES.replace("\n", "\r").encode("mac_roman")),
        ("list.txt", LINES.replace("/", "\\").encode("utf-16")),
        ("list.txt", LINES.encode("utf-16-le")),
        ("list.txt", unicodedata.normalize("NFD", LINES).encode()),
        ("list.txt", f"Photos to label\n# old.png\n{LINES}./z.png\nsub\n._z.png\n".encode()),
        ("list.txt", "".join(f'"{name}"\n' for name in NAMES).encode()),
        ("list.txt", "".join(f"7\t{name}\n" for name in ["Path", *NAMES]).encode("utf-16")),
        ("list.txt", "".join(f"\x1b[01;35m{name}\x1b[0m\n" for name in NAMES).encode()),
        ("list.csv", ROWS.encode()),
        ("list.csv", ROWS.replace(" ", "\u00a0").encode()),
        ("list.CSV", ROWS.replace("image", " IMAGE ").encode("cp1252")),
        ("list.csv", f"Images,\nExported today,\n\n{ROWS}".encode("utf-8-sig")),
        ("list.csv", (ROWS + ROWS).encode()),
        ("list.csv", ROWS.partition("\n")[2].encode()),
        ("list.csv", f"image\n{LINES}".encode()),
        ("list.csv", SEMICOLONS.encode("utf-16")),
        ("list.csv", f"sep=;\r\n{SEMICOLONS}".encode()),
        ("list.csv", ("mask,path,image\n" + "".join(f'm.png,{n},"{x}"\n' for n, x in enumerate(NAMES))).encode()),
        ("list.jsonl", "\r\n\r\n".join(json.dumps({"Image": name}) for name in NAMES).encode("utf-8-sig")),
        ("list.jsonl", "\n".join(json.dumps({"id": 1, "file_name": name}) for name in NAMES).encode("utf-16")),
        ("list.json", json.dumps(NAMES, indent=2).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lists_and_manifests_are_read_as_people_save_them(batch, folder_of, name, content):
    listing = folder_of(*NAMES) / name
    listing.write_bytes(content)
    ran = batch(listing)
    assert (ran.status, ran.names) == (0, NAMES)


def test_a_list_may_name_files_anywhere(batch, folder_of, tmp_path, monkeypatch):
    photos = folder_of("a.png", "b.png", "c.png", "lists/d.png")
    with_red_box().save(photos / "lists" / "no suffix", "PNG")
    rows = [photos / "a.png", "../b.png", "photos/c.png", (photos / "lists/d.png").as_uri(), "no suffix", "gone.png"]
    (photos / "lists/all.txt").write_text("".join(f"{row}\n" for row in rows))
    monkeypatch.chdir(tmp_path)
    ran = batch("photos/lists/all.txt", "--format", "yolo")
    assert ran.names == ["../b.png", str(photos / "a.png"), str(photos / "c.png"), "d.png", "no suffix"]
    assert list(ran.failures) == ["gone.png"]
    assert len(list((ran.folder / "images").iterdir())) == 5


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("list.csv", b"left,right\na.png,a.png\n", "which column"),
        ("list.csv", b'image,note\na.png,"open\nb.png,x\n', "line 2: a quote is never closed"),
        ("list.jsonl", b'{"image": "a.png"}\n{"image": \n', "line 2 is not JSON"),
        ("list.jsonl", b'{"image": "a.png"}\n\n{"id": 2}\n', "line 3 names no image"),
        ("list.txt", bytes(range(256)), "is not text"),
        ("list.txt", b"", "found no images"),
        ("list.xlsx", b"PK", "save it as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_list_that_cannot_be_understood_is_refused_with_the_cause(batch, folder_of, name, content, cause):
    listing = folder_of("a.png") / name
    listing.write_bytes(content)
    batch(listing).refused(name, cause)
