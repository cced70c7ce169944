import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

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


def test_the_kernel_example_finds_damage(tmp_path):
    result = python(Path(__file__).parents[2] / "examples" / "compose_kernels.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    clean, poisoned = (float(line.split()[-1]) for line in result.stdout.splitlines()[-2:])
    assert poisoned < clean - 0.1
