import gzip
import json

import jax
import pandas as pd
import pytest

from jaxsec import leakage
from jaxsec.core.corpus import parse_record
from jaxsec.data import text
from jaxsec.errors import InputError
from tests.report.made import made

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


SAVERS = {
    "a.csv": lambda frame, path: frame.to_csv(path),
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "lines.json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "columns.json": lambda frame, path: frame.to_json(path),
}
TURNS = [{"role": "user", "content": 'Say "a", b'}, {"role": "assistant", "content": "007\nx"}]


@pytest.mark.parametrize("name", SAVERS)
def test_text_and_chats_come_from_any_table(tmp_path, name):
    def through(**columns):
        SAVERS[name](pd.DataFrame(columns), tmp_path / name)
        return text.read_records(tmp_path / name)

    assert through(id=range(5), text=[*RECORDS, None, "007"]) == [*RECORDS, "007"]
    pairs = through(prompt=[TURNS[0]["content"]] * 2, completion=[TURNS[1]["content"]] * 2)
    chats = through(messages=[json.dumps(TURNS) if name.endswith("sv") else TURNS] * 2)
    assert [parse_record(record, "").messages for record in pairs + chats] == [TURNS] * 4


@pytest.mark.parametrize(
    "value",
    [
        TURNS,
        {"prompt": TURNS[:1], "completion": TURNS[1:]},
        {
            "conversations": [
                {"from": "human", "value": 'Say "a", b'},
                {"from": "gpt", "value": "007\nx"},
            ]
        },
        {"messages": [t | {"content": [{"type": "text", "text": t["content"]}]} for t in TURNS]},
    ],
)
def test_chats_in_other_shapes_are_the_same_chat(tmp_path, value):
    for name in ("a.jsonl", "a.json"):
        (tmp_path / name).write_text(json.dumps(value))
        assert [parse_record(r, "").messages for r in text.read_records(tmp_path / name)] == [TURNS]


def test_each_record_has_its_file_and_line(tmp_path):
    (tmp_path / "a.txt").write_text("Subject: one\n\nBody")
    (tmp_path / "b.csv").write_text('id,text\n1,"two\nlines"\n2,three\n')
    (tmp_path / "c.txt.gz").write_bytes(gzip.compress(b"four"))
    (tmp_path / "index.json").write_text('{"files": 3}')
    made().save(tmp_path / "run")
    (tmp_path / "run/candidates.jsonl").write_text('{"text": "recovered"}')
    records = text.read_records(tmp_path)
    assert records == ["Subject: one", "Body", "two\nlines", "three", "four"]
    places = [("a.txt", 1), ("a.txt", 3), ("b.csv", 2), ("b.csv", 4), ("c.txt.gz", 1)]
    assert records.places == [(str(tmp_path / name), line) for name, line in places]
    records.reverse()
    assert records.places is None
    corpus = text.load_corpus(training=tmp_path, record_per_file=True)
    assert corpus.training[:2] == ["Subject: one\n\nBody", "two\nlines"]
    assert corpus.files == (tmp_path,)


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
        ("a.csv", b"id,body\n1,x", "--text-field, from id, body"),
        ("a.txt.gz", b"plain", "Cannot read"),
        ("a.jsonl", b'{"messages": [{"content": "x"}]}', "Line 1 .* no role"),
        ("a.jsonl", b'{"text": 5}', "neither text nor a chat"),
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
