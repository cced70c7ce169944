import html
import io
import json
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from jaxsec.errors import InputError
from jaxsec.report import Report
from jaxsec.report.blocks import Chart, HeatMap, Section, Series, Table, gallery
from jaxsec.report.terminal import show

HOSTILE = '</td>"><script>[bold]$x$\x1b[2J'
STORED = Path(__file__).with_name("format-1.json")


@pytest.fixture
def report():
    blocks = (
        Table([HOSTILE], [[HOSTILE]]),
        Chart("lines", HOSTILE, HOSTILE, [Series(HOSTILE, [0, 1], [1, 2], [0, 1], [2, 3])]),
        gallery(np.ones((1, 2, 2, 1)), [HOSTILE]),
        HeatMap(HOSTILE, [HOSTILE], [HOSTILE, "b"], [[1.5, None]]),
    )
    return Report(
        "poison",
        HOSTILE,
        {"verdict": "damage_found", "damage": 0.25},
        {"clean": {"method": "clean", "accuracy": 0.9}},
        {"results": [{"method": "joint", "accuracy": 0.65, "drop_interval": [0.2, 0.3]}]},
        {},
        {"data": HOSTILE, "model": {"name": HOSTILE}},
        {},
        [HOSTILE],
        sections=[Section(HOSTILE, HOSTILE, block, True) for block in blocks],
        arrays={"poison": {"x": np.eye(2)}},
        texts={"poison.csv": "é\r\n"},
        files={"poison-images/a/1.png": b"png"},
    )


def test_a_saved_report_loads_whole(report, tmp_path):
    report.save(tmp_path)
    loaded = Report.load(tmp_path / "report.json")
    assert (loaded.to_json(), loaded.to_html()) == (report.to_json(), report.to_html())
    assert (loaded.texts, loaded.files) == (report.texts, report.files)
    np.testing.assert_array_equal(loaded.arrays["poison"]["x"], np.eye(2))
    assert loaded.rows() == [
        {"method": "clean", "accuracy": 0.9, "drop_low": None, "drop_high": None},
        {"method": "joint", "accuracy": 0.65, "drop_low": 0.2, "drop_high": 0.3},
    ]


def test_a_report_stored_in_format_1_still_opens():
    loaded = Report.load(STORED)
    assert json.loads(loaded.to_json()) == json.loads(STORED.read_text(encoding="utf-8"))
    assert loaded.finding in html.unescape(loaded.to_html()) and len(loaded.rows()) == 4


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"format_version": 99}', "upgrade jaxsec"), ("[1]", "Cannot read"), ("{", "Cannot read")],
)
def test_other_files_are_refused_by_name(tmp_path, content, cause):
    (tmp_path / "report.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        Report.load(tmp_path)


def test_users_text_stays_text_in_a_page_a_notebook_and_a_terminal(report):
    page, frame, screen = report.to_html(), report._repr_html_(), io.StringIO()
    assert "<script" not in page and page.count("&lt;script") > 10
    assert frame.count("<") == 2 and html.unescape(frame.split('srcdoc="')[1].split('"')[0]) == page
    show(report, Console(file=screen, width=200))
    assert "\x1b" not in screen.getvalue() and screen.getvalue().count("[bold]$x$\\x1b") == 4
