"""The work around the kernels: imports, reading files, and drawing reports."""

import subprocess
import sys

import numpy as np

from benchmarks import inputs
from benchmarks.measure import Result, repeated
from jaxsec import data
from jaxsec.data.field_notes import field_notes
from jaxsec.data.text import read_records
from jaxsec.report import Report
from jaxsec.report.blocks import Chart, Section, Series, gallery, png


def run(settings):
    for module in ("jax", "jaxsec.poisoning", "jaxsec.backdoor", "jaxsec.leakage"):
        load = [sys.executable, "-c", f"import {module}"]
        yield Result(f"import {module}", seconds=repeated(lambda c=load: subprocess.run(c), 2))
    for size, scale in zip(settings.sizes, (1, 10), strict=False):
        folder = settings.scratch / size
        x, y = inputs.table(10_000 * scale, 30, 3)
        images, labels = inputs.pictures(500 * scale, 32)
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            (folder / f"images/{label}").mkdir(parents=True, exist_ok=True)
            (folder / f"images/{label}/{index}.png").write_bytes(png(image))
        np.savetxt(folder / "rows.csv", np.c_[x, y], "%.5g", ",")
        np.savez(folder / "rows.npz", x=x, y=y)
        (folder / "text.txt").write_text("\n".join(field_notes(1000) * 10 * scale))
        for name in ("rows.csv", "rows.npz", "images", "text.txt"):
            read = read_records if name == "text.txt" else data.load
            seconds = repeated(lambda read=read, path=folder / name: read(path))
            yield Result(f"read {name}", size, seconds=seconds)
        series = Series("Rows", *x[: 300 * scale].T[:2].tolist())
        blocks = Chart("agreement", "", "", [series]), gallery(images[:60] / 255, [""] * 60)
        named, sections = {"data": "", "model": {"name": ""}}, [Section("", "", b) for b in blocks]
        report = Report("", "", {"verdict": ""}, {}, {}, {}, named, {}, [], sections=sections)
        yield Result("draw a report", size, seconds=repeated(report.to_html))
