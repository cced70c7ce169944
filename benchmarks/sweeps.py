"""Sweeps of initial points as real processes: more points, and more processes."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time

import numpy as np

from benchmarks import inputs
from benchmarks.commands import command
from benchmarks.measure import Result


def configuration(scratch, points):
    x, y = inputs.table(2000, 784, 10)
    np.savez(scratch / "rows.npz", x=x, y=y)
    path = scratch / "points.toml"
    path.write_text(f"command = 'poison'\npoints = {points}\n[options]\ndata = 'rows.npz'")
    return path


def run(settings):
    scratch = settings.scratch
    for points in (10**4, 10**5, 10**6) if settings.full else (10**4,):
        given = ["sweep", configuration(scratch, points)]
        result, report = command("points", f"{points:,}", given, scratch / "out")
        result.quality = {"best Δ": report["metrics"]["highest"]}
        result.quality["µs a point"] = 1e6 * result.seconds[0] / points
        chunks = [np.load(path) for path in sorted(scratch.glob("out/chunks/*.npz"))]
        # The first chunk compiles, and the last is computed in full however little of it is kept.
        each = np.median([chunk["seconds"] for chunk in chunks[1:]]) / len(chunks[0]["rows/point"])
        result.quality["µs a point in a chunk"] = 1e6 * each
        yield result
    if settings.full and shutil.which("taskset") and len(os.sched_getaffinity(0)) > 1:
        for count, who in ((2, "jaxsec"), (1, "jaxsec, one process")):
            yield on_single_cores(configuration(scratch, 10**6), scratch / who, count, who)


def on_single_cores(config, out, count, who):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        join = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", f"--processes={count}"
    sweep = sys.executable, "-m", "jaxsec", "sweep", config, "--out", out, "--quiet", "--no-cache"
    started = time.perf_counter()
    processes = [
        subprocess.Popen(
            ["taskset", "-c", str(core), *sweep, *join, f"--process-id={index}"],
            stdout=subprocess.DEVNULL,
        )
        for index, core in enumerate(sorted(os.sched_getaffinity(0))[:count])
    ]
    if any([process.wait() for process in processes]):  # noqa: C419 (wait for all)
        raise RuntimeError("A process of the sweep failed.")
    seconds = time.perf_counter() - started
    report = json.loads((out / "report.json").read_text())
    quality = {"best Δ": report["metrics"]["highest"]}
    in_chunks = report["timings"]["chunks"] / count
    quality["seconds in chunks, for each process"] = in_chunks
    # A second process halves the table's share of these, but not start-up's.
    quality["seconds in start-up and the table"] = seconds - in_chunks
    return Result("single-core processes", "1,000,000", who, [seconds], quality=quality)
