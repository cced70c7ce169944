"""Sweeps as real processes: on several devices and hosts, and killed."""

import csv
import json
import os
import random
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from jaxsec.cli.main import main
from jaxsec.cli.runtime import quick_compile_flags
from jaxsec.report import Report
from tests.leakage.folders import write_folder
from tests.leakage.toys import kana_records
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


def test_two_processes_over_loopback_give_the_same_rows(folder, reference):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        flags = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2", "--devices=1"
    processes = [sweep(folder, "two", *flags, f"--process-id={index}") for index in (0, 1)]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert json.loads((folder / "two/report.json").read_text())["configuration"]["processes"] == 2
    assert_same(columns(folder / "two"), reference)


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
    assert rows["status"].tolist() == ["ok", "failed"] and "alpha" in rows["error"][1]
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
