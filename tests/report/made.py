"""Reports and folders for tests of saving and sweeping."""

import stat
import tarfile
from pathlib import Path

from jaxsec.core.statistics import Estimate
from jaxsec.report import Report
from jaxsec.report.gate import Evidence


def made(damage=0.01, high=None, doubts=(), reach=1.0, metrics=None, **fields):
    estimate = Estimate(damage, damage - 0.02, damage + 0.01 if high is None else high)
    metrics = Evidence(estimate, "a test", doubts, reach).metrics() | (metrics or {})
    configuration = {"data": "", "model": {"name": ""}}
    return Report("poison", "", metrics, {}, {}, {}, configuration, {}, [], **fields)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def modes(folder):
    """Of its files, and of its folders without their search bits."""
    return {stat.S_IMODE(path.stat().st_mode) & 0o666 for path in folder.rglob("*")}


def unpack_format_1(folder):
    """Runs and sweeps as jaxsec 0.1.0 wrote them, beside the files that they were made from."""
    with tarfile.open(Path(__file__).parents[1] / "sweep/format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
