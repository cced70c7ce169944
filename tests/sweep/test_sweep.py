import csv
import errno
import json
import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsec import poisoning, sweep
from jaxsec.core import PointSearch, Rows, device_mesh
from jaxsec.errors import InputError
from jaxsec.report import Report
from tests.support import blobs

GRID = {"source": ["=cat", "<b>dog"], "target": ["x", "y"], "epsilon": ["4/255", "16/255"]}


def table(out):
    with (out / "table.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def fake(calls):
    def evaluate(scale, source, target, epsilon):
        calls.append((source, target, epsilon))
        if (source, target, epsilon) == ("=cat", "y", "4/255"):
            raise ZeroDivisionError("a bug\nof two lines")
        lift = scale * len(source) * int(epsilon.split("/")[0])
        metrics = {"verdict": "damage_found", "damage": lift, "lift": lift}
        return Report(
            "backdoor", "", metrics, {}, {}, {}, {"data": "", "model": {"name": ""}}, {}, []
        )

    return evaluate


def test_a_grid_gives_a_tidy_table_curves_and_a_heat_map_and_counts_a_failure(tmp_path):
    report = sweep.run(fake([]), 0.5, GRID, tmp_path)
    rows = table(tmp_path)
    assert [row["lift"] for row in rows] == ["8.0", "32.0", "", "32.0", *["12.0", "48.0"] * 2]
    assert rows[2]["error"] == "ZeroDivisionError: a bug" and rows[0]["source"] == "'=cat"
    assert report.statuses["rows"] == {"failed": 1, "ok": 7} and report.metrics["highest"] == 48
    heat, curve, _ = (section.content for section in report.sections)
    assert (heat.rows, heat.values) == (["<b>dog", "=cat"], [[30, 30], [20, 32]])
    assert curve.series[0].y == [32 / 3, 40] and curve.series[0].x == [4 / 255, 16 / 255]
    assert "<b>" not in (tmp_path / "report.html").read_text()
    assert (
        json.loads((tmp_path / rows[1]["report"] / "report.json").read_text())["metrics"]["lift"]
        == 32
    )


def test_a_sweep_loads_back_with_its_rows_and_a_failed_row_fails_the_gate(tmp_path):
    report = sweep.run(fake([]), 0.01, GRID, tmp_path / "one fails")
    loaded = Report.load(tmp_path / "one fails")
    assert loaded.to_html() == report.to_html() and not loaded.passes(0.99)
    assert [row["lift"] for row in loaded.rows()[:3]] == [0.16, 0.64, None]
    whole = sweep.run(fake([]), 0.01, GRID | {"target": ["x"]}, tmp_path / "all run")
    assert whole.damage == 0.96 and whole.gate(0.95).outcome == "failed"
    assert whole.gate(0.97).outcome == "inconclusive"  # its rows give no evidence
    whole.save(tmp_path / "copy")
    whole.save(tmp_path / "all run", overwrite=True)
    assert Report.load(tmp_path / "copy").rows() == whole.rows() and len(whole.rows()) == 4
    assert len(list(tmp_path.glob("all run/chunks/*"))) == 4


def test_a_full_disk_at_any_write_resumes_to_the_same_result(tmp_path, monkeypatch):
    sweep.run(fake([]), 0.5, GRID, tmp_path / "whole")
    sync = os.fsync
    for failing in range(0, 34, 3):
        out, calls, writes = tmp_path / str(failing), [], iter(range(failing))

        def fill_up(file, writes=writes):
            if next(writes, None) is None:
                os.ftruncate(file, 10)
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(file)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", fill_up)
            sweep.run(fake(calls), 0.5, GRID, out)
        sweep.run(fake(calls), 0.5, GRID, out)
        assert table(out) == table(tmp_path / "whole") and len(calls) <= 9
        assert not list(out.rglob(".jaxsec-*"))


def test_a_rerun_repeats_only_damaged_chunks_and_refuses_any_change(tmp_path):
    sweep.run(fake([]), 0.5, GRID, tmp_path)
    before, calls = table(tmp_path), []
    (tmp_path / "chunks" / "0000001.npz").write_bytes(b"PK\x03\x04 cut short")
    sweep.run(fake(calls), 0.5, GRID, tmp_path)
    assert calls == [("=cat", "x", "16/255")]
    for arguments, message in (
        ((fake([]), 0.6, GRID), "data or settings changed"),
        ((fake([]), 0.5, GRID | {"target": ["x"]}), "grid changed"),
        ((lambda scale, **cell: None, 0.5, GRID), "code changed"),
    ):
        with pytest.raises(InputError, match=message):
            sweep.run(*arguments, tmp_path)
    assert table(tmp_path) == before
    sweep.run(fake([]), 1.0, GRID | {"target": ["x"]}, tmp_path, overwrite=True)
    assert [row["lift"] for row in table(tmp_path)] == ["16.0", "64.0", "24.0", "96.0"]


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports" / "mine.txt").write_text("mine")
    with pytest.raises(InputError, match="not a sweep's"):
        sweep.run(fake([]), 0.5, GRID, tmp_path, overwrite=True)
    assert (tmp_path / "reports" / "mine.txt").exists()


def test_chunks_written_by_hand_in_format_1_are_resumed(tmp_path):
    sweep.run(fake([]), 0.5, GRID, tmp_path)
    shutil.rmtree(tmp_path / "reports")
    rows = {"rows/status": ["ok"], "rows/kind": ["backdoor"], "rows/lift": [99.0]}
    np.savez(tmp_path / "chunks" / "0000000.npz", format_version=1, cell=0, seconds=1.0, **rows)
    assert sweep.run(fake([]), 0.5, GRID, tmp_path).metrics["highest"] == 99


def test_cells_of_one_shape_share_a_compilation_and_nan_is_a_counted_status(tmp_path):
    traces = []

    def kernel(scale, key):
        traces.append(scale)
        x = jax.random.normal(key, (3,))
        return {"score": scale * jnp.sqrt(x[0]), "x": x}

    def prepare(key, scale):
        return PointSearch(kernel, 1 / scale, key)

    def run(scales, out):
        options = {"grid": {"scale": scales}, "chunk_size": 64, "mesh": device_mesh(1)}
        return sweep.run_points(prepare, jax.random.key(0), 150, tmp_path / out, **options)

    report = run([1.0, 0.0, 0.5], "three")
    draws = np.array(
        [jax.random.normal(jax.random.fold_in(jax.random.key(0), i), (3,)) for i in range(150)]
    )
    negative = int(np.sum(draws[:, 0] < 0))
    assert len(traces) == 1
    assert report.statuses["rows"] == {
        "converged": 300 - 2 * negative,
        "failed": 150,
        "not_finite": 2 * negative,
    }
    np.testing.assert_allclose(
        report.arrays["best"]["x"][0], draws[draws[:, 0].argmax()], rtol=1e-6
    )
    assert report.metrics["highest"] == pytest.approx(2 * draws[:, 0].max() ** 0.5)


def test_random_points_are_of_each_kind_and_consistent_with_it():
    train = Rows.from_labels(*blobs(30, 2, 3), 3)
    low, high = train.x.min(axis=0), train.x.max(axis=0)
    keys = jax.random.split(jax.random.key(0), 3000)
    points = jax.vmap(lambda key: poisoning.random_point(key, train, low, high))(keys)
    np.testing.assert_allclose(np.bincount(points.kind) / 3000, [0.2, 0.4, 0.4], atol=0.03)
    np.testing.assert_array_equal(
        (points.y != train.y[points.origin]).any(axis=1), points.kind == 1
    )
    np.testing.assert_array_equal(
        (points.x != train.x[points.origin]).any(axis=1), points.kind == 2
    )
    assert len(set(points.origin.tolist())) == 30
