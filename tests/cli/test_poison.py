import csv
import functools
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from jaxsec.cli.main import main
from jaxsec.report import Report
from tests.support import blobs


def python(*arguments, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    environment["XDG_CACHE_HOME"] = str(cwd / "cache")
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_a_table_runs_end_to_end(tmp_path):
    x, y = blobs(600, 2, 2)
    lines = [
        f"{'ab'[label]},{a:.3f},{round(5 * b)},{['<script>', 'plain'][index % 2]}\n"
        for index, ((a, b), label) in enumerate(zip(x, y, strict=True))
    ]
    (tmp_path / "t.csv").write_text("kind,size,count,tag\n" + "".join(lines))
    flags = "t.csv --out run --label kind --budget 25% --frozen size --model ridge --devices 2"
    result = python("-m", "jaxsec", "poison", *flags.split(), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Refining" in result.stderr

    run = tmp_path / "run"
    report = json.loads((run / "report.json").read_text())
    assert (report["format_version"], report["kind"]) == (1, "poison")
    assert len(report["configuration"]["devices"]) == 2
    assert report["metrics"]["poisoned_accuracy"] < report["metrics"]["clean_accuracy"]
    rows = list(csv.DictReader((run / "poison.csv").read_text().splitlines()))
    origin = np.load(run / "poison.npz")["origin"]
    assert [float(row["size"]) for row in rows] == [float(f"{x[i, 0]:.3f}") for i in origin]
    assert len(rows) == 90
    assert all(row["count"].lstrip("-").isdigit() for row in rows)
    page = (run / "report.html").read_text()
    assert page.count("data:image/svg+xml") == 2
    assert "<script" not in page
    assert (tmp_path / "cache" / "jaxsec").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("digits --out run --budget 99999", "budget"),
        ("digits --out file/run", "Cannot write"),
        ("missing.csv --out run", "does not exist"),
        ("digits --out run --model tree", "choose from logistic"),
        ("digits --out run --bounds 1,0", "bounds"),
    ],
)
def test_bad_input_exits_2_with_one_line(tmp_path, flags, cause):
    (tmp_path / "file").touch()
    result = python("-m", "jaxsec", "poison", *flags.split(), cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr
    assert not (tmp_path / "run").exists()


def test_the_gate_has_its_own_exit_statuses(tmp_path, capsys):
    x, y = blobs(200, 4, 2)
    np.savez(tmp_path / "rows.npz", x=x, y=y)

    def status(limit, *flags):
        given = f"--budget=30% --overwrite --no-cache --fail-above={limit}".split()
        return main(["poison", str(tmp_path / "rows.npz"), "--out", str(tmp_path), *given, *flags])

    assert status("1%") == 3 and "Failed: damage" in capsys.readouterr().out
    report = Report.load(tmp_path)
    high = report.metrics["damage_interval"][1]
    limits = report.damage - 1e-9, report.damage, high - 1e-9, high, 5
    assert list(map(status, limits)) == [3, 4, 4, 0, 2]
    assert status(high, "--effort=0.01") == 4 and "--effort" in capsys.readouterr().out
    np.savez(tmp_path / "rows.npz", x=1e200 * x, y=y)
    assert status("99%") == 4 and Report.load(tmp_path).metrics["verdict"] == "inconclusive"


def test_ctrl_c_exits_130_and_writes_nothing(tmp_path):
    command = [sys.executable, "-m", "jaxsec", "poison", "digits", "--out", "run", "--no-cache"]
    # A shell starts background jobs with the signal ignored, and children inherit that.
    restore = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=restore) as run:
        assert run.stderr.readline() == b"Preparing\n"
        run.send_signal(signal.SIGINT)
        assert b"jaxsec: interrupted." in run.stderr.read()
    assert run.returncode == 130 and not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_under_a_memory_cap_a_job_that_cannot_fit_says_so_first(tmp_path):
    x, y = blobs(20_000, 3, 2)
    np.savez(tmp_path / "rows.npz", x=x, y=y)
    capped = (
        "import resource, sys, jax, psutil, scipy.linalg; from jaxsec.cli.main import main;"
        "jax.jit(jax.numpy.sin)(1.0); cap = psutil.Process().memory_info().vms + 10**9;"
        "resource.setrlimit(resource.RLIMIT_AS, (cap, cap)); sys.exit(main())"
    )
    flags = "poison rows.npz --model rbf-svm --out run --quiet"
    result = python("-c", capped, *flags.split(), cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert "GB of memory" in result.stderr and not (tmp_path / "run").exists()
