"""Runs the code in the README, the manual and the examples, on small offline files."""

import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxsec
from benchmarks.inputs import language_model, pictures
from jaxsec.cli.main import main
from jaxsec.data.field_notes import field_notes
from jaxsec.report.blocks import png
from tests.support import blobs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- needs .*? -->\n)?```(\w+)(?: title=\"(.*?)\")?\n(.*?)```", re.DOTALL)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the pages' readers are taken to have."""
    folder = tmp_path_factory.mktemp("reader")
    x, y = blobs(200, 3, 2)
    np.savetxt(
        folder / "customers.csv", np.c_[y, x], "%.4g", ",", header="churned,a,b,c", comments=""
    )
    for index, (image, label) in enumerate(zip(*pictures(120, 8, 3), strict=True)):
        (place := folder / "photos" / ("airplane", "bird", "cat")[label]).mkdir(
            exist_ok=True, parents=True
        )
        (place / f"{index}.png").write_bytes(png(image))
    records = field_notes(300)
    language_model(folder / "my-model", records, 50, epochs=2)
    for name, part in (
        ("train", records[:50]),
        ("held-out", records[50:100]),
        ("similar", records[100:]),
    ):
        (folder / f"{name}.txt").write_text("\n".join(part))
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, files, tmp_path, monkeypatch):
    """A block runs unless a comment above it says what it needs. One with a title is a file."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for needs, language, title, code in BLOCK.findall(text):
        if title:
            Path(title).write_text(code)
        elif language == "python" and not needs:
            exec(compile(code, page.name, "exec"), names)
        elif language == "sh" and not needs:
            for line in code.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "jaxsec", line
                gated = "--fail-above" in arguments
                assert main([*arguments, "--no-cache"]) in ((0, 3, 4) if gated else (0,)), line
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], heading


def test_the_reference_names_everything_public():
    named = set(re.findall(r"`(\w+)", (ROOT / "docs/api.md").read_text(encoding="utf-8")))
    packages = [getattr(jaxsec, name) for name in jaxsec.__all__]
    # A catalogue lists its own names, in `--help`.
    public = {name for p in packages if not hasattr(p, "BUILT_IN") for name in p.__all__}
    assert public - named == set()


def test_every_public_function_lists_its_arguments_under_a_readable_signature():
    for package in (getattr(jaxsec, name) for name in jaxsec.__all__):
        for function in (getattr(package, name) for name in package.__all__):
            if inspect.isroutine(function) or hasattr(function, "__wrapped__"):
                signature, text = inspect.signature(function), inspect.getdoc(function)
                assert "jaxlib" not in str(signature), function
                for name in signature.parameters:
                    assert re.search(rf"\b{name}\b", text.partition("Args:")[2]), (function, name)


def example(name, *arguments):
    sys.argv[:] = [name, *arguments]
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.fixture
def own_arguments(monkeypatch):
    monkeypatch.setattr(sys, "argv", [])


@pytest.mark.usefixtures("own_arguments")
def test_the_examples_find_what_they_say(tmp_path):
    names = example("compose_kernels.py")
    assert names["accuracy"](names["poison"].rows) < names["accuracy"]() - 0.1
    losses = example("craft_backdoor.py")["info"].losses
    assert np.all(np.diff(losses[:, -1]) < 0)
    report = example("sweep_points.py", str(tmp_path), "2000")["report"]
    assert report.metrics["rows"] == 4000 and report.metrics["highest"] > 0
    report = example("own_attack_and_goal.py")["report"]
    own = report.details["results"][-1]
    assert (own["title"], own["goal"]) == ("Inverted copies", "accuracy on faint digits")
    assert own["damage"] > 0 and own["title"] in report.to_html() and own["goal"] in report.finding
    assert len((ROOT / "examples/own_attack_and_goal.py").read_text().splitlines()) < 60
    rows = example("time_a_kernel.py", "64")["rows"]
    assert rows[1]["mean Δ"] == pytest.approx(rows[0]["mean Δ"], rel=0.02)


def test_help_does_not_wait_for_jax():
    program = (
        "import sys, jaxsec.cli.main; sys.exit('jax' in sys.modules or 'numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
