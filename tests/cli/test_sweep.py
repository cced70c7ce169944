"""Sweeps as real processes: on several devices and hosts, and killed."""

import argparse
import csv
import json
import os
import random
import socket
import subprocess
import sys
import time
import types
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxsec.cli import poison, runtime
from jaxsec.cli.cells import Cells
from jaxsec.cli.main import main
from jaxsec.cli.runtime import quick_compile_flags
from jaxsec.errors import InputError
from jaxsec.report import Report
from jaxsec.sweep import hosts
from tests.leakage.folders import write_folder
from tests.leakage.toys import kana_records
from tests.report.made import made
from tests.support import blobs

# Uneven in every way: the last chunk is short, and no chunk divides among eight devices.
POINTS = (
    'command = "poison"\npoints = 9001\n[options]\ndata = "blobs.npz"\n[grid]\nC = [0.1, 1.0]\n'
)
SMALL_CHUNKS = """
import sys, time
import jax
from jaxsec import sweep
from jaxsec.core import PointSearch

def note(score):
    with open(sys.argv[1] + ".log", "a") as log:
        print(len(score["point"]) and score["point"].min() // 10, file=log)
    time.sleep(0.01)
    return score

def prepare(seed):
    kernel = lambda _, key: {"score": jax.random.normal(key)}
    return PointSearch(kernel, None, jax.random.key(seed), export=note)

sweep.run_points(prepare, 0, 1000, sys.argv[1], chunk_size=10)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    x, y = blobs(90, 4, 3)
    np.savez(folder / "blobs.npz", x=x, y=np.array(["a", "b", "c"])[y])
    (folder / "points.toml").write_text(POINTS)
    return folder


def start(*arguments):
    environment = os.environ | {"XLA_FLAGS": quick_compile_flags()}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def sweep(folder, out, *flags):
    command = "-m", "jaxsec", "sweep", folder / "points.toml", "--no-cache", "--quiet"
    return start(*command, "--out", folder / out, *flags)


def columns(out):
    with (out / "table.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, np.array(rows).T, strict=True))


@pytest.fixture(scope="module")
def reference(folder):
    assert sweep(folder, "one", "--devices=1").wait() == 0
    return columns(folder / "one")


def assert_same(found, reference):
    assert len(reference["score"]) == 18_002 and set(reference["target"]) == {"a", "b", "c"}
    for name in ("cell", "point", "origin", "kind", "source", "target"):
        np.testing.assert_array_equal(found[name], reference[name])
    scores = found["score"].astype(float), reference["score"].astype(float)
    # Rounding can flip the sign of a vanishing gradient, and so send a rare point elsewhere.
    assert np.mean(np.isclose(*scores, rtol=1e-4, atol=1e-7)) > 0.999


@pytest.mark.parametrize("devices", [2, 8])
def test_any_number_of_devices_gives_the_same_rows(folder, reference, devices):
    assert sweep(folder, f"on {devices}", f"--devices={devices}").wait() == 0
    assert_same(columns(folder / f"on {devices}"), reference)


def loopback():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{free.getsockname()[1]}"


def assert_all_succeed(processes):
    try:
        assert [process.wait(300) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


def test_two_processes_over_loopback_give_the_same_rows(folder, reference):
    flags = f"--coordinator={loopback()}", "--processes=2", "--devices=1"
    assert_all_succeed([sweep(folder, "two", *flags, f"--process-id={index}") for index in (0, 1)])
    one, two = (Report.load(folder / name) for name in ("one", "two"))
    assert two.metrics["mean"] == pytest.approx(one.metrics["mean"], rel=1e-4)
    np.testing.assert_allclose(two.arrays["best"]["score"], one.arrays["best"]["score"], rtol=1e-4)
    assert json.loads((folder / "two/report.json").read_text())["configuration"]["processes"] == 2
    assert_same(columns(folder / "two"), reference)


TWO_PROCESSES = """
import os, sys, time
from pathlib import Path
import jax, pytest
from jaxsec import sweep
from jaxsec.errors import InputError
from jaxsec.sweep import chunks, table
from tests.report.made import made

address, index, out = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
jax.config.update("jax_cpu_collectives_implementation", None)
jax.distributed.initialize(
    address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address
)

def evaluate(scale, n):
    if n == 3 and "FAULT" in os.environ:
        raise {"memory": MemoryError, "disk": OSError}[os.environ["FAULT"]]("a fault")
    return made(scale * n)

def run(scale, **options):
    return sweep.run(evaluate, scale, {"n": range(6)}, out, metric="damage", **options)

os.environ["FAULT"] = "disk"
with pytest.raises((OSError, InputError), match="a fault"):
    run(0.01)
os.environ["FAULT"] = "memory"
assert run(0.01).statuses["rows"] == {"failed": 1, "ok": 5}
del os.environ["FAULT"]
assert run(0.01).passes(0.07) and (out / "table.csv").exists()
with pytest.raises(InputError, match="settings changed"):
    run(0.01 + index)

load, read, table.MOST_ROWS_IN_ONE_FILE = chunks.Chunk.load, set(), 5
def noted(path):
    chunk = load(path)
    read.update([path.stem] * (path.parent.name == "chunks"))
    return chunk
chunks.Chunk.load = noted
assert run(0.1, overwrite=True).damage == 0.5 and (out / "report.json").exists()
assert sorted(map(int, read)) == [[0, 1, 2], [3, 4, 5]][index]
"""


def test_processes_fail_resume_and_end_together_and_each_writes_its_share(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    address = loopback()
    assert_all_succeed([start("-c", TWO_PROCESSES, address, index, tmp_path) for index in (0, 1)])
    report = Report.load(tmp_path)
    assert list(report.table) == ["table/00000.csv", "table/00001.csv"]
    assert [row["damage"] for row in report.rows()] == [0.1 * n for n in range(6)]
    assert not (tmp_path / "table.csv").exists() and not list(tmp_path.rglob(".*"))


def test_the_coordinator_listens_where_it_is_told_and_needs_a_port(folder, monkeypatch, capsys):
    def initialize(*_, coordinator_bind_address, **__):
        raise InputError(f"would listen on {coordinator_bind_address}")

    def run(address):
        flags = f"--coordinator={address}", "--processes=2", "--process-id=0", "--no-cache"
        assert main(["sweep", str(folder / "points.toml"), "--out=unused", *flags]) == 2
        return capsys.readouterr().err

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    assert "would listen on localhost:7000" in run("localhost:7000")
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1:7001")
    assert "would listen on 127.0.0.1:7001" in run("localhost:7000")
    assert all("a host and a port" in run(text) for text in ("localhost", "localhost:", ":7000"))


@pytest.mark.parametrize(
    ("index", "visible", "chosen"),
    [(0, "4,5,6,7", ["0,2"]), (2, "4,5,6,7", ["1,3"]), (2, "4", ["0"]), (1, "4,5,6,7", [])],
)
def test_processes_on_one_host_divide_its_gpus(monkeypatch, index, visible, chosen):
    def gather(work):  # processes 0 and 2 are on one host
        return [work() if other % 2 == index % 2 else "elsewhere" for other in range(3)]

    updates = []
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible})
    monkeypatch.setattr(hosts, "gather", gather)
    monkeypatch.setattr(hosts, "index", lambda: index)
    monkeypatch.setattr(jax.config, "update", lambda _, value: updates.append(value))
    hosts.divide_gpus()
    assert updates == chosen


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("poison", {"data": "digits"}),
        ("poison", {"data": "digits", "model": "rbf-svm"}),
        ("poison", {"data": "digits", "model": "mlp"}),
        ("poison", {"data": "digits", "backbone": "cnn"}),
        ("backdoor", {"data": "digits", "source": 3, "target": 8}),
        ("leakage", {"demo": True}),
    ],
)
def test_a_cell_sets_jax_up_as_its_command_does(tmp_path, monkeypatch, command, options):
    def start_jax(flags, *, join=None, quick_compile=True, every_core=False):
        settings.append((quick_compile, every_core))
        raise InputError("far enough")

    settings = []
    monkeypatch.setattr(runtime, "start_jax", start_jax)
    lines = (f"{name} = {json.dumps(value)}" for name, value in options.items())
    (tmp_path / "one.toml").write_text("\n".join([f"command = '{command}'", "[options]", *lines]))
    flags = (f"--{name}={value}".removesuffix("=True") for name, value in options.items())
    main([command, *(flag.removeprefix("--data=") for flag in flags), f"--out={tmp_path}"])
    main(["sweep", str(tmp_path / "one.toml"), f"--out={tmp_path}"])
    assert len(settings) == 2 and settings[0] == settings[1]


def test_a_convex_cell_among_networks_runs_as_its_own_command(folder, monkeypatch):
    monkeypatch.setattr(poison, "evaluate", lambda *_: made())
    monkeypatch.setattr(runtime, "quick_compile_flags", lambda: "as on a CPU")
    (folder / "mixed.toml").write_text(
        'command = "poison"\n[options]\ndata = "blobs.npz"\neffort = 0.1\nbudget = 2\n'
        '[grid]\nmodel = ["ridge", "cnn"]\n'
    )
    out = folder / "mixed"
    assert main(["sweep", str(folder / "mixed.toml"), f"--out={out}", "--no-cache"]) == 0
    convex, network = (Report.load(out / row["report"]) for row in Report.load(out).rows())
    assert len(convex.arrays["poison"]["x"]) <= 2 and network.arrays == {}


def test_keys_follow_from_the_flags_and_files_are_found_beside_them(tmp_path):
    def add_command(commands):
        add = commands.add_parser("made-up").add_argument
        add("--out")
        add("--evade", action=argparse.BooleanOptionalAction)
        add("--secret", action="append", dest="secrets")
        add("--attack", action="extend", type=lambda text: text.split(","))
        add("--goal")

    (tmp_path / "mine.py").touch()
    (tmp_path / "a,b.csv").touch()
    options = {"no_evade": True, "secret": ["a,b", "c"], "attack": ["flip", "mine.py:Attack"]}
    cells = Cells(types.SimpleNamespace(add_command=add_command), options, tmp_path)
    flags = cells.flags({"goal": "rows:a,b.csv"})
    assert (flags.evade, flags.secrets) == (False, ["a,b", "c"])
    assert flags.attack == ["flip", f"{tmp_path}/mine.py:Attack"]
    assert flags.goal == f"rows:{tmp_path}/a,b.csv"


def test_changed_data_is_refused(folder, reference, capsys):
    original = (folder / "blobs.npz").read_bytes()
    np.savez(folder / "blobs.npz", **dict(zip("xy", blobs(90, 4, 3, seed=1), strict=True)))
    status = main(
        ["sweep", str(folder / "points.toml"), "--out", str(folder / "one"), "--no-cache"]
    )
    (folder / "blobs.npz").write_bytes(original)
    assert status == 2 and "data or settings changed" in capsys.readouterr().err


def test_a_sweep_that_is_killed_at_random_repeats_at_most_a_chunk_each_time(tmp_path):
    script, out, rng, kills = tmp_path / "run.py", tmp_path / "killed", random.Random(0), 3
    script.write_text(SMALL_CHUNKS)
    for kill in range(kills):
        process = start(script, out)
        while len(list(out.glob("chunks/*.npz"))) < 25 * kill + 5:
            assert process.poll() is None
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        assert process.wait() != 0
    assert start(script, out).wait() == start(script, tmp_path / "whole").wait() == 0
    assert (out / "table.csv").read_bytes() == (tmp_path / "whole/table.csv").read_bytes()
    ran = (tmp_path / "killed.log").read_text().split()
    assert len(set(ran)) == 100 and len(ran) <= 100 + kills


def test_a_grid_of_whole_evaluations_equals_the_command(folder):
    (folder / "grid.toml").write_text(
        '\ufeffCommand = "poison"\r\n[options]\r\ndata = "blobs.npz"\r\nmodel = "ridge"\r\n'
        "effort = 0.1\r\nbudget = 6\r\nlabel-ascent = false\r\n[grid]\r\nalpha = [1, -1]\r\n"
    )
    shared = "--no-cache", "--devices=1"
    assert main(["sweep", str(folder / "grid.toml"), "--out", str(folder / "grid"), *shared]) == 0
    flags = "--model=ridge", "--effort=0.1", "--budget=6", "--out", str(folder / "alone")
    assert main(["poison", str(folder / "blobs.npz"), *flags, *shared]) == 0
    alone, rows = json.loads((folder / "alone/report.json").read_text()), columns(folder / "grid")
    assert rows["status"].tolist() == ["inconclusive", "failed"] and "alpha" in rows["error"][1]
    assert float(rows["poisoned_accuracy"][0]) == alone["metrics"]["poisoned_accuracy"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("command = poison", "not TOML"),
        ("[grid]", "names no command"),
        ('command = "poison"\nbudget = 3', r"put options under"),
        ('command = "poison"\n[options]\ndata = "digits"\nbudgit = 3', "did you mean 'budget'"),
        ('command = "poison"\n[options]\ndata = "digits"\n[grid]\nseed = 3', "give a list"),
        ('command = "poison"\n[options]\ndata = "digits"\n[grid]\nseed = [1, "x"]', "--seed"),
        ('command = "backdoor"\n[options]\ndata = "digits"', "--source"),
    ],
)
def test_a_bad_configuration_exits_2_before_any_work(tmp_path, capsys, text, message):
    (tmp_path / "bad.toml").write_text(text)
    assert (
        main(["sweep", str(tmp_path / "bad.toml"), "--out", str(tmp_path / "out"), "--no-cache"])
        == 2
    )
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_prompts_are_swept_and_may_hold_commas(tmp_path):
    write_folder(tmp_path / "model", "gpt2")
    (tmp_path / "like.txt").write_text("\n".join(kana_records(60, 0, 5)), encoding="utf-8")
    (tmp_path / "prompts.toml").write_text(
        'command = "leakage"\n[options]\nmodel = "model"\nauxiliary = "like.txt"\nsurrogates = 0\n'
        'candidates = 4\nmax_tokens = 4\nbeams = 2\n[grid]\nprompt = ["a,b", ["c,d", "e,f"]]\n'
    )
    out = tmp_path / "out"
    assert main(["sweep", str(tmp_path / "prompts.toml"), "--out", str(out), "--no-cache"]) == 0
    reports = [Report.load(out / row["report"]) for row in Report.load(out).rows()]
    assert [r.configuration["own_prompts"] for r in reports] == [["a,b"], ["c,d", "e,f"]]
    assert json.loads(reports[0].texts["candidates.jsonl"].partition("\n")[0])["prompt"] == "a,b"
