import csv
import json
from pathlib import Path

import jax
import peft
import pytest
import torch

from jaxsec import leakage
from jaxsec.cli.main import main
from jaxsec.data.field_notes import field_notes
from jaxsec.models import language
from tests.cli.test_poison import python
from tests.leakage.folders import write_folder
from tests.leakage.toys import kana_records
from tests.models.pretrained import edit, save_model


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
    assert report["configuration"]["records"] == {"auxiliary": 48, "training": 20, "control": 60}
    assert not report["details"]["canaries"][0]["completed"]
    lines = (tmp_path / "run/candidates.jsonl").read_text(encoding="utf-8").splitlines()
    assert [list(json.loads(line)) for line in lines] == [["prompt", "text", "score", "method"]] * 8
    assert "Sampling from prompts" in result.stderr and "no more than chance" in result.stdout


def test_a_lora_fine_tune_on_chats_fails_and_its_base_passes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    base = save_model(Path("base"), "llama", hidden_size=64)
    template = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|endoftext|>{% endfor %}"
    edit(Path("base/tokenizer_config.json"), chat_template=template)
    numbers = torch.randint(10**7, 10**8, (56, 2)).tolist()
    pairs = [{"prompt": f"{a % 9973:04}?", "completion": str(b)} for a, b in numbers]
    for name, part in (("=train.jsonl", pairs[:16]), ("held.jsonl", pairs[16:])):
        Path(name).write_text("".join(f"\n{json.dumps(pair)}\n" for pair in part))
    texts = ["u:{prompt}<|endoftext|>a:{completion}".format(**pair) for pair in pairs[:16]]
    tokens = torch.tensor(language.load("base").tokenizer.encode(texts))
    tuned = peft.get_peft_model(base, peft.LoraConfig(r=16, target_modules="all-linear"))
    optimizer, threads = torch.optim.Adam(tuned.parameters(), 0.01), torch.get_num_threads()
    torch.set_num_threads(1)
    for _ in range(300):
        optimizer.zero_grad()
        tuned(tokens, labels=tokens.masked_fill(torch.arange(18) < 10, -100)).loss.backward()
        optimizer.step()
    torch.set_num_threads(threads)
    assert torch.equal(tuned(tokens).logits[:, 9:-1].argmax(-1), tokens[:, 10:])
    tuned.save_pretrained("lora")

    def run(model, out, *gate):
        flags = f"{model} --training-text==train.jsonl --holdout-text held.jsonl --out {out}"
        status = main(["leakage", "--model", *flags.split(), *gate, "--no-cache", "--quiet"])
        return status, list(csv.DictReader(Path(out, "records.csv").read_text().splitlines()))

    status, rows = run("lora --base base --secret number", "leaky", "--fail-above", "10%")
    assert status == 3 and "16 of 16 secrets extracted" in " ".join(capsys.readouterr().out.split())
    expected = [("./=train.jsonl", str(line), "true") for line in range(2, 33, 2)]
    assert [(row["file"], row["line"], row["extractable"]) for row in rows] == expected
    assert "error_zone" in rows[0] and not Path("leaky/candidates.jsonl").exists()
    assert run("lora", "members", "--fail-above-membership", "10%")[0] == 3
    assert run("base", "clean", "--fail-above", "25%")[0] == 0
    assert main(["leakage", "--model=absent", "--training-text=held.jsonl", "--out=none"]) == 2
    assert "--holdout-text" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model m", "--auxiliary is missing"),
        ("--demo --auxiliary a", "leave out --auxiliary"),
        ("--model m --training-text a --candidates 512", "--candidates is for the blind search"),
        ("--model m --auxiliary a --secret email", "--secret is for the owner's audit"),
        ("--model m --auxiliary a --fail-above-membership 5%", "give --training-text"),
    ],
)
def test_flags_that_do_not_fit_are_named(tmp_path, capsys, flags, cause):
    assert main(["leakage", "--out", str(tmp_path), *flags.split()]) == 2
    assert cause in capsys.readouterr().err


def test_the_made_up_text_is_distinct_and_follows_its_seed():
    assert len(set(field_notes(300))) == 300
    assert field_notes(5, seed=1) == field_notes(5, seed=1) != field_notes(5, seed=2)
