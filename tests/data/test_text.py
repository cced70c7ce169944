import json

import jax
import pytest

from jaxsec import leakage
from jaxsec.data import text
from jaxsec.errors import InputError

RECORDS = ["First record.", "空白のない文", "a\u2028b, <i>c</i>"]
AS_JSON = [json.dumps({"id": 1, "text": record}, ensure_ascii=False) for record in RECORDS]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "\n".join(RECORDS)),
        ("WINDOWS.TXT", "\ufeff" + "\r\n".join(RECORDS) + "\r\n"),
        ("spaced", "\n \n" + " \t\r\r".join(RECORDS)),
        ("objects.JSONL", "\ufeff" + "\r\n\r\n".join(AS_JSON)),
        ("strings.ndjson", "\n".join(map(json.dumps, [*RECORDS, " "]))),
    ],
)
def test_files_as_people_save_them_give_the_same_records(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert text.read_records(tmp_path / name) == RECORDS


def test_a_folder_is_read_in_order_without_hidden_or_other_files(tmp_path):
    (tmp_path / "b").mkdir()
    files = {"a.txt": "one", "b/c.jsonl": '{"body": "two"}', "._a.txt": "no", "d.png": "no"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert text.read_records(tmp_path, field="body") == ["one", "two"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "café".encode("latin-1"), "not UTF-8"),
        ("a.txt", "wide".encode("utf-16-le"), "NUL bytes"),
        ("a.txt", b" \n\n", "no text"),
        ("a.txt", b"x" * 101, "give a sample"),
        ("a.csv", b"id,text", r"\.csv file"),
        ("a.jsonl", b'"fine"\n{"text": ', "Line 2 .* not JSON"),
        ("a.jsonl", b'{"body": "x"}', "--text-field"),
        ("a.jsonl", b'"\\ud83d"', "surrogate pair"),
    ],
)
def test_bad_files_are_named(tmp_path, monkeypatch, name, content, cause):
    monkeypatch.setattr(text, "MAX_BYTES", 100)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        text.read_records(tmp_path / name)


def test_canaries_survive_their_file(tmp_path):
    canaries, path = leakage.make_canaries(jax.random.key(0)), tmp_path / "canaries.jsonl"
    path.write_text(leakage.canaries_as_json_lines(canaries))
    assert text.read_canaries(path) == canaries
    path.write_text('{"prefix": "a", "secret": 12}')
    with pytest.raises(InputError, match="not a canary"):
        text.read_canaries(path)
