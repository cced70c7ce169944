"""What a rerun repeats, what it refuses, and what the gate makes of the rows."""

import dataclasses
import json
import os
import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from jaxsec import sweep
from jaxsec.cli import leakage, poison
from jaxsec.cli.main import main
from jaxsec.errors import InputError, users_code
from jaxsec.report import Report
from jaxsec.report.folder import claimed
from jaxsec.runtime.memory import require_memory
from tests.report.made import contents, made, modes, unpack_format_1

GRID = {"n": [0, 1, 2]}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(sys, "path", sys.path.copy())
    before = os.umask(0o022)
    yield
    os.umask(before)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def command(monkeypatch):
    """`jaxsec sweep`, with a stand-in for each evaluation. `cells` gets their flags."""

    def run(options, *flags, name="poison"):
        write({"config/sweep.toml": f"command = '{name}'\n[options]\n{options}"})
        return main(["sweep", "config/sweep.toml", "--out=out", "--no-cache", "--quiet", *flags])

    run.cells = []
    for module in (poison, leakage):
        monkeypatch.setattr(module, "evaluate", lambda flags, *_: run.cells.append(flags) or made())
    return run


FACTORY = {
    "rows.csv": "1",
    "nets/__init__.py": "",
    "nets/small.py": "import jax\nfrom . import sizes\ndef build():\n import deep\n open('w.bin')",
    "nets/sizes.py": "WIDTH = 1",
    "deep.py": "import nets.small",
    "config/net.py": "from nets.small import build",
    "w.bin": "1",
}


@pytest.mark.parametrize("model", ["nets.small:build", "net.py:build"])
def test_a_change_to_data_or_to_a_factory_and_all_behind_it_is_refused(command, capsys, model):
    write(FACTORY | {"unrelated.py": ""})
    options = f"data = 'rows.csv'\nmodel = '{model}'"
    assert command(options) == 0
    for name in FACTORY.keys() - ({"config/net.py"} if model.startswith("nets") else set()):
        write({name: FACTORY[name] + "\n0"})
        assert command(options) == 2, name
        assert "changed since it began" in capsys.readouterr().err
        write(FACTORY)
    write({"unrelated.py": "0"})
    assert command(options) == 0 and len(command.cells) == 1


def test_a_factory_that_a_program_names_is_checked_too():
    def evaluate(name, n):
        return made()

    write(FACTORY)
    sweep.run(evaluate, "nets.small:build", GRID, "out")
    write({"nets/sizes.py": "WIDTH = 2"})
    with pytest.raises(InputError, match=r"sizes\.py changed"):
        sweep.run(evaluate, "nets.small:build", GRID, "out")


def test_a_new_revision_on_the_hub_is_refused_for_an_adapters_base_too(command, monkeypatch):
    def snapshot_download(name, **_):
        return f"snapshots/{commits[name]}"

    commits = {"org/adapter": "a1", "org/base": "b1"}
    adapter = json.dumps({"base_model_name_or_path": "org/base"})
    write({"like.txt": "1", **{f"snapshots/a{n}/adapter_config.json": adapter for n in (1, 2)}})
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    options = "model = 'org/adapter'\nauxiliary = 'like.txt'"
    assert command(options, name="leakage") == command(options, name="leakage") == 0
    for moved in ({"org/adapter": "a2"}, {"org/adapter": "a1", "org/base": "b2"}):
        commits |= moved
        assert command(options, name="leakage") == 2
    assert len(command.cells) == 1


def test_a_mistyped_name_or_a_failing_option_leaves_the_finished_sweep(
    command, monkeypatch, capsys
):
    write({"rows.csv": "1"})
    assert command("data = 'rows.csv'") == 0
    before = contents(Path("out"))
    assert command("data = 'rosw.csv'", "--overwrite") == 2
    assert "rosw.csv" in capsys.readouterr().err
    monkeypatch.setattr(poison, "evaluate", lambda *_: 1 / 0)
    assert command("data = 'digits'", "--overwrite") == 2
    assert "ZeroDivisionError" in capsys.readouterr().err and contents(Path("out")) == before


def test_a_sweep_gives_way_only_to_a_whole_one_which_can_resume():
    def evaluate(damage, n):
        calls.append(n)
        if n == int(os.environ.get("STOP", -1)):
            raise KeyboardInterrupt
        return made(damage, texts={f"{damage}.txt": ""})

    calls = []
    sweep.run(evaluate, 0.1, {"n": [0, 1, 2, 3]}, "out")
    write(mine := {"out/reports/000003/mine.txt": "", "out/chunks/mine.npz": ""})
    before, os.environ["STOP"] = contents(Path("out")), "2"
    with pytest.raises(KeyboardInterrupt):
        sweep.run(evaluate, 0.2, GRID, "out", overwrite=True)
    assert before.items() <= contents(Path("out")).items()
    del os.environ["STOP"], calls[:]
    report = sweep.run(evaluate, 0.2, GRID, "out")
    assert calls == [2] and [row["damage"] for row in report.rows()] == [0.2] * 3
    sweep.run(evaluate, 0.2, GRID, "fresh")
    extra = contents(Path("out")).keys() - contents(Path("fresh")).keys()
    assert {f"out/{name}" for name in extra} == mine.keys()


def test_a_sweep_holds_its_folder_and_stays_out_of_its_inputs():
    with claimed("out"), pytest.raises(InputError, match="Another run"):
        sweep.run(lambda _, n: made(), None, GRID, "out")
    write({"texts/a.txt": ""})
    with pytest.raises(InputError, match="inside the input"):
        sweep.run(lambda _, n: made(), Path("texts"), GRID, "texts/out")
    assert list(Path().rglob("*")) == [Path("texts"), Path("texts/a.txt")]


def test_every_file_of_a_sweep_follows_its_inputs():
    write({"open.csv": "", "closed.csv": ""})
    Path("closed.csv").chmod(0o640)
    for index, (inputs, mode) in enumerate(
        [
            (Path("open.csv"), 0o644),
            ([Path("open.csv"), Path("closed.csv")], 0o640),
            ([Path("open.csv"), np.eye(2)], 0o600),
            (None, 0o600),
        ]
    ):
        sweep.run(lambda _, n: made(), inputs, GRID, str(index))
        assert modes(Path(str(index))) == {mode}


def test_closures_and_the_files_that_cells_read_are_checked():
    def evaluate(name, n):
        with log.open("a") as file:
            file.write("ran\n")
        return made(rate, inputs=(Path(os.environ["READ"]),) * weights.exists())

    files = {"named.csv": "1", "weights.bin": "1", "photos/cat/1.png": "1"}
    write(files | {"log.txt": ""})
    rate, log, weights, os.environ["READ"] = 0.1, Path("log.txt"), Path("weights.bin"), "photos"
    sweep.run(evaluate, "named.csv", GRID, "out")
    for name in files:
        write({name: "2"})
        with pytest.raises(InputError, match=f"{Path(name).parts[0]} changed"):
            sweep.run(evaluate, "named.csv", GRID, "out")
        write(files)
    sweep.run(evaluate, "named.csv", GRID, "out")
    rate = 0.2
    with pytest.raises(InputError, match="code changed"):
        sweep.run(evaluate, "named.csv", GRID, "out")
    assert log.read_text() == "ran\n" * 3


def test_a_users_module_counts_by_its_file_and_by_its_values(monkeypatch):
    write({"sweep_rates.py": "RATE = 0.1", "sweep_late.py": ""})
    monkeypatch.syspath_prepend(Path.cwd())
    import sweep_rates

    def evaluate(_, n):
        import sweep_late  # noqa: F401

        return made(sweep_rates.RATE)

    sweep.run(evaluate, None, GRID, "out")
    sweep.run(evaluate, None, GRID, "out")
    for rate, late in ((0.2, ""), (0.1, "X = 1")):
        sweep_rates.RATE = rate
        write({"sweep_late.py": late})
        with pytest.raises(InputError, match="code changed"):
            sweep.run(evaluate, None, GRID, "out")


def test_what_a_sweep_itself_changes_is_no_change():
    def evaluate(estimator, n):
        fitted[n] = estimator.fit([[0], [n + 1]], [0, 1]).coef_
        return made()

    estimator, fitted = LogisticRegression(), {}
    sweep.run(evaluate, estimator, GRID, "out")
    sweep.run(evaluate, estimator, GRID, "out")
    with pytest.raises(InputError, match="settings changed"):
        sweep.run(evaluate, estimator.set_params(C=2), GRID, "out")


def run_short(way):
    if way == "refusal":
        require_memory(1e18, "The job", "use less")
    if way == "device":
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: while allocating")
    if way == "wrapped":
        with users_code("The model failed", "mend it"):
            raise MemoryError
    raise MemoryError


@pytest.mark.parametrize("way", ["host", "device", "refusal", "wrapped"])
def test_a_cell_that_ran_out_of_memory_is_tried_again(way):
    def evaluate(_, n):
        calls.append(n)
        return run_short(way) if n == 1 and "BUSY" in os.environ else made()

    calls, os.environ["BUSY"] = [], "1"
    first = sweep.run(evaluate, None, GRID, "out")
    assert first.statuses["rows"] == {"failed": 1, "ok": 2} and not first.passes(0.5)
    del os.environ["BUSY"]
    assert sweep.run(evaluate, None, GRID, "out").passes(0.5) and calls == [0, 1, 2, 1]


NO_FIGURE = made(metrics={"damage": None, "damage_interval": None})
NO_EVIDENCE = dataclasses.replace(made(), metrics={"verdict": "no_clear_damage", "damage": 0.01})


@pytest.mark.parametrize(
    ("row", "outcome"),
    [
        (made(0.04), "passed"),
        (made(0.06), "failed"),
        (made(0.06, doubts=["Search longer."]), "failed"),
        (made(0.01, high=0.06), "inconclusive"),
        (made(0.01, high=np.nan), "inconclusive"),
        (made(np.nan), "inconclusive"),
        (made(0.01, doubts=["Search longer."]), "inconclusive"),
        (made(0.01, reach=0.05), "inconclusive"),
        (NO_FIGURE, "inconclusive"),
        (NO_EVIDENCE, "inconclusive"),
        (None, "inconclusive"),
    ],
)
def test_the_gate_passes_only_if_every_row_does(row, outcome):
    def evaluate(rows, n):
        return dataclasses.replace(rows[n])  # raises for None

    for out, rows in enumerate([[made(), row, made()], [row, made(), made()]]):
        report = sweep.run(evaluate, rows, GRID, str(out))
        assert report.gate(0.05).outcome == Report.load(str(out)).gate(0.05).outcome == outcome
    assert sweep.run(evaluate, [row, made(), made(0.3)], GRID, "x").gate(0.05).outcome == "failed"


def test_membership_has_its_own_gate():
    def evaluate(_, n):
        return made(metrics={"membership": made(n / 10).metrics})

    report = sweep.run(evaluate, None, GRID, "out")
    assert report.passes(0.05) and report.passes(0.25, "membership")
    assert report.gate(0.15, "membership").outcome == "failed"


def test_a_commands_sweep_of_format_1_resumes_but_cannot_pass(command, capsys):
    unpack_format_1(Path())
    old = Report.load("grid").rows()
    for name in ("report.json", "chunks/0000001.npz"):
        Path("grid", name).unlink()
    again = ["sweep", "grid.toml", "--out=grid", "--no-cache", "--fail-above=90%"]
    assert main(again) == 4 and [flags.alpha for flags in command.cells] == [10]
    assert old[0].items() <= Report.load("grid").rows()[0].items()
    points = Path("points/table.csv").read_bytes()
    assert main(["sweep", "points.toml", "--out=points", "--no-cache"]) == 0
    assert Path("points/table.csv").read_bytes() == points

    write({"config/grid.toml": Path("grid.toml").read_text()})
    assert main(["sweep", "config/grid.toml", *again[2:]]) == 2
    assert "kept no record of rows.csv" in capsys.readouterr().err
    write({"rows.csv": "changed"})
    assert main(again) == 2 and "settings changed" in capsys.readouterr().err


def test_a_programs_sweep_of_format_1_resumes_if_all_of_it_was_recorded():
    program = runpy.run_path(str(unpack_format_1(Path.cwd()) / "program.py"))
    failed = {"rows/status": ["failed"], "rows/error": ["JaxRuntimeError: RESOURCE_EXHAUSTED"]}
    np.savez("python/chunks/0000001.npz", format_version=1, cell=1, seconds=1.0, **failed)
    assert program["run"]("python").damage == 0.02 and program["calls"] == [2]
    with pytest.raises(InputError, match="settings changed"):
        program["run"]("python", C=2.0)
    with pytest.raises(InputError, match="kept no record of SCALE"):
        program["run"]("python-global", program["scaled"])
