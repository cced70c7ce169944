"""The suite's own logic. Nothing here is timed."""

import ast
import inspect
from pathlib import Path

import pytest

import jaxsec
from benchmarks import kernels, output
from benchmarks.measure import covered

NOT_KERNELS = {"evaluate", "point_search", "device_mesh"}  # the other groups time these


@pytest.mark.parametrize("name", ["core", "poisoning", "backdoor", "leakage"])
def test_every_public_kernel_has_a_case(name):
    package = getattr(jaxsec, name)
    public = {each for each in package.__all__ if not inspect.isclass(getattr(package, each))}
    source = ast.parse(Path(kernels.__file__).with_name(f"{name}.py").read_text())
    used = {node.attr for node in ast.walk(source) if isinstance(node, ast.Attribute)}
    assert {each for each in public - used - NOT_KERNELS if each.islower()} == set()


def test_overlapping_compilations_count_once():
    assert covered([(5, 6), (0, 3), (1, 2), (2, 4)]) == 5


def record(seconds):
    blank = dict.fromkeys(("tracing", "compiling", "memory", "share")) | {"group": "g", "size": ""}
    rows = [
        blank
        | {"name": "work", "who": who, "seconds": times, "units": units, "quality": {"q": 0.5}}
        for who, times, units in (("jaxsec", seconds, 10), ("peer", [3.0], 1))
    ]
    return {"size": "quick", "groups": {"g": "ran"}, "results": rows}


def test_ratios_are_for_the_same_work_and_overlapping_repeats_are_unsure(tmp_path):
    before = record([1.9, 2.0, 2.1])
    assert "| peer | 3.0 s |  | 15.00× | q 0.5 |" in output.tables(before)
    assert "2.00× |" in output.comparison(before, record([1.0, 1.0]))
    assert "1.00× (unsure)" in output.comparison(before, record([2.0, 2.0])).splitlines()[2]
    output.plot(before, tmp_path)
    assert "<svg" in (tmp_path / "g.svg").read_text()
