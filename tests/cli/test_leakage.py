import json

import jax
import pytest

from jaxsec import leakage
from jaxsec.cli.main import main
from jaxsec.data.field_notes import field_notes
from tests.cli.test_poison import python
from tests.leakage.folders import write_folder
from tests.leakage.toys import kana_records


def test_a_model_folder_is_audited_on_text_without_spaces(tmp_path):
    write_folder(tmp_path / "model", "llama")
    records = kana_records(80, seed=0, length=5)
    (tmp_path / "like.txt").write_text("\n".join(records[:60]), encoding="utf-8")
    (tmp_path / "own.jsonl").write_text("\n".join(json.dumps({"body": r}) for r in records[60:]))
    canaries = leakage.make_canaries(jax.random.key(0), (1,), each=1, template="{name} ")
    (tmp_path / "canaries.jsonl").write_text(leakage.canaries_as_json_lines(canaries))
    flags = (
        "--model model --auxiliary like.txt --training-text own.jsonl --text-field body --out run "
        "--canaries canaries.jsonl --candidates 8 --max-tokens 8 --surrogates 0 --beams 2"
    )
    result = python("-m", "jaxsec", "leakage", *flags.split(), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "run/report.json").read_text())
    assert report["metrics"]["verdict"] == "no_clear_leak"
    assert report["metrics"]["records_recovered"] == report["metrics"]["canaries_recovered"] == 0
    assert report["configuration"]["records"] == {"auxiliary": 48, "training": 20, "control": 12}
    assert not report["details"]["canaries"][0]["completed"]
    lines = (tmp_path / "run/candidates.jsonl").read_text(encoding="utf-8").splitlines()
    assert [list(json.loads(line)) for line in lines] == [["prompt", "text", "score", "method"]] * 8
    assert "Sampling from prompts" in result.stderr and "no more than chance" in result.stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--model m", "--auxiliary is missing"), ("--demo --auxiliary a", "leave out --auxiliary")],
)
def test_flags_that_do_not_fit_are_named(tmp_path, capsys, flags, cause):
    assert main(["leakage", "--out", str(tmp_path), *flags.split()]) == 2
    assert cause in capsys.readouterr().err


def test_the_made_up_text_is_distinct_and_follows_its_seed():
    assert len(set(field_notes(300))) == 300
    assert field_notes(5, seed=1) == field_notes(5, seed=1) != field_notes(5, seed=2)
