import pytest

from vision_decode import InvalidRequest
from vision_decode.jobs.phrases import classes_by_phrase, read_phrases

CLASSES = {"red car, parked": "car", "café": "café"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "# vehicles\nred car, parked = car\n\ncafé\ncafé\n".encode()),
        ("p.txt", "red\u00a0car,  parked\tcar\r\ncafe\u0301 \r\n".encode("utf-16")),
        ("p.csv", 'phrase,class\n"red car, parked",car\ncafé\n'.encode("utf-8-sig")),
        ("p.csv", "My objects;\r\n\r\nClass Name;PHRASE\r\ncar;red car, parked\r\n;\r\n;café\r\n".encode()),
        ("p.csv", '```csv\nphrase,class\n"red car, parked",car\ncafé\n```\n'.encode()),
        ("p.json", '{"red car, parked": "car", "café": "café"}'.encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_phrase_files_are_read_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert list(classes_by_phrase(read_phrases(tmp_path / name)).items()) == list(CLASSES.items())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.txt", "cat\ncafé\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("p.txt", b"\n# none\n", "has no phrases"),
        ("p.txt", b"van = car\nvan = truck\n", "two classes"),
        ("p.csv", b"van,car\n", "no column named 'phrase'"),
        ("p.csv", b"phrase,class\nred, parked,car\n", "line 2 has more cells"),
        ("p.csv", b"phrase,class\n,car\n", "line 2 has no phrase"),
        ("p.json", b'{"car": ["van"]}', "must hold a list of phrases"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubtful_phrase_file_is_refused_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidRequest, match=cause):
        classes_by_phrase(read_phrases(tmp_path / name))


def test_flags_and_a_file_add_up(batch, folder_of, finder, tmp_path):
    (tmp_path / "p.txt").write_text("lorry = truck\n")
    batch(folder_of("a.png"), find=["--object", "a=b", "--class", "van=truck", "--phrases", tmp_path / "p.txt"])
    assert finder.requests[0].task.phrases == ("a=b", "van", "lorry")
