"""A run touches only what it owns."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxsec.cli import poison
from jaxsec.cli.main import main
from jaxsec.errors import InputError
from jaxsec.report import Report, atomic
from jaxsec.report.folder import claimed
from jaxsec.report.sources import Sources
from tests.report.made import contents, made, modes, unpack_format_1

OLD = made(texts={"poison.csv": "old"}, files={"images/a/1.png": b"old"})
NEW = made(0.5, arrays={"weights": {"w": np.ones(2)}}, files={"images/b/2.png": b"new"})


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def command(monkeypatch, tmp_path):
    """`jaxsec poison` in `tmp_path`, with a stand-in for its work. `runs` counts that."""

    def run(*arguments):
        return main(["poison", *arguments, "--no-cache", "--quiet"])

    run.runs = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(poison, "evaluate", lambda *_: run.runs.append(1) or OLD)
    Path("rows.csv").write_text("a,label\n")
    return run


def test_only_listed_files_are_replaced_and_only_when_asked(tmp_path):
    OLD.save(tmp_path)
    mine = dict.fromkeys(["mine.txt", "best.npz", "candidates.jsonl", "images/mine.png"], b"mine")
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="already holds"):
        NEW.save(tmp_path)
    NEW.save(tmp_path, overwrite=True)
    ours = {"report.json", "report.html", "weights.npz", "images/b/2.png"}
    assert {k: v for k, v in contents(tmp_path).items() if k not in ours} == mine
    assert ours <= contents(tmp_path).keys() and not (tmp_path / "images/a").exists()


@pytest.mark.parametrize("name", ["weights.npz", "images/b", "images/b/2.png", "report.json"])
def test_a_users_file_in_the_way_is_refused_by_name(tmp_path, name):
    OLD.save(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} is in the way"):
        NEW.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_command_refuses_before_its_work(command, capsys):
    assert command("rows.csv", "--out=in") == 0
    Path("linked.csv").symlink_to("in/poison.csv")
    Path("photos/cat").mkdir(parents=True)
    Path("album").symlink_to("photos")
    Path("mine").mkdir()
    Path("mine/poison.csv").write_text("mine")
    before = contents(Path())
    for data, out, cause in (
        ("in/poison.csv", "in", "poison.csv is an input"),
        ("linked.csv", "in", "poison.csv is an input"),
        ("in/images", "in", "1.png is an input"),
        ("mine/poison.csv", "mine", "poison.csv is an input"),
        ("rows.csv", "mine", "poison.csv is in the way"),
        ("photos", "photos/run/1", "inside the input photos"),
        ("photos", "album/run", "inside the input photos"),
        ("photos", "photos", "inside the input photos"),
        ("rows.csv", "rows.csv/run", "Cannot write"),
    ):
        assert command(data, "--out", out, "--overwrite") == 2
        assert cause in capsys.readouterr().err
    assert command.runs == [1] and contents(Path()) == before and not Path("photos/run").exists()


def test_saving_in_python_spares_an_input(tmp_path):
    OLD.save(tmp_path)
    with pytest.raises(InputError, match="is an input"):
        made(inputs=(tmp_path / "poison.csv",)).save(tmp_path, overwrite=True)
    assert (tmp_path / "poison.csv").read_text() == "old"


def test_any_export_is_loaded_and_a_report_opens_without_them(tmp_path):
    exports = {"texts": {"records.csv": "1"}, "files": {"a/b.bin": b"\xff", "raw.npz": b"?"}}
    made(arrays={"trigger": {"x": np.eye(2)}}, **exports).save(tmp_path)
    (tmp_path / "weights.npz").write_text("mine")
    loaded = Report.load(tmp_path)
    assert {"texts": loaded.texts, "files": loaded.files} == exports
    assert list(loaded.arrays) == ["trigger"]
    (tmp_path / "trigger.npz").unlink()
    assert Report.load(tmp_path).arrays == {}


@pytest.mark.parametrize("name", ["../mine", "a/../../mine", "{}/mine", "link/mine", "alias", 7])
def test_a_list_names_nothing_outside_its_folder(tmp_path, name):
    (tmp_path / "mine").write_text("mine")
    OLD.save(out := tmp_path / "out")
    (out / "link").symlink_to(tmp_path)
    (out / "alias").symlink_to(tmp_path / "mine")
    name = name.format(tmp_path) if isinstance(name, str) else name
    stored = json.loads((out / "report.json").read_text())
    (out / "report.json").write_text(json.dumps(stored | {"exports": {"texts": [name]}}))
    for act in (lambda: Report.load(out), lambda: NEW.save(out, overwrite=True)):
        with pytest.raises(InputError, match="outside its folder"):
            act()
    with pytest.raises(InputError, match="inside the folder"):
        made(texts={"../mine": ""}).save(tmp_path / "other")
    assert (tmp_path / "mine").read_text() == "mine"


@pytest.mark.parametrize(
    ("run", "mine", "loaded"),
    [
        ("grid/reports/000000", ["weights.npz", "screened-poison.npz", "best.npz"], [2, 1, 0]),
        (
            "backdoor",
            ["poison.csv", "poison-images/c/000048.png", "triggered-images/c/000001.png"],
            [4, 0, 4],
        ),
        ("grid", ["best.npz", "chunks/0000002.npz", "reports/000001/weights.npz"], [0, 0, 0]),
        ("points", ["poison.npz", "reports/000000/report.html"], [1, 0, 0]),
    ],
)
def test_a_folder_with_no_list_loads_whole_and_loses_only_its_own(tmp_path, run, mine, loaded):
    out = unpack_format_1(tmp_path) / run
    for name in mine:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("mine")
    report = Report.load(out)
    assert json.loads(report.to_json()) == json.loads((out / "report.json").read_bytes())
    assert [len(report.arrays), len(report.texts), len(report.files)] == loaded and report.rows()
    assert not report.passes(0.99)
    made().save(out, overwrite=True)
    assert contents(out).keys() == {"report.json", "report.html", *mine}


def test_poison_of_arrays_did_not_write_the_poison_csv_beside_it(tmp_path):
    out = unpack_format_1(tmp_path) / "grid/reports/000000"
    stored = (out / "report.json").read_text()
    (out / "report.json").write_text(stored.replace(" and poison.csv.", "."))
    made().save(out, overwrite=True)
    assert contents(out).keys() == {"report.json", "report.html", "poison.csv"}


@pytest.mark.parametrize(
    ("closed", "mode", "expected"),
    [
        ("in/photos/cat/1.png", 0o644, 0o644),
        ("in/photos/cat/1.png", 0o640, 0o640),
        ("in/photos/cat/1.png", 0o600, 0o600),
        ("in/photos/cat", 0o700, 0o600),
        ("in", 0o750, 0o640),
    ],
)
def test_files_are_never_more_readable_than_the_input(
    tmp_path, monkeypatch, closed, mode, expected
):
    (tmp_path / "in/photos/cat").mkdir(parents=True)
    (tmp_path / "in/photos/cat/1.png").touch()
    (tmp_path / closed).chmod(mode)
    created, seen = atomic.created, set()

    @contextlib.contextmanager
    def watched(path, mode):
        with created(path, mode) as file:
            seen.add(path.stat().st_mode & 0o777)
            yield file

    monkeypatch.setattr(atomic, "created", watched)
    made(files=OLD.files, inputs=(tmp_path / "in/photos",)).save(tmp_path / "out")
    assert modes(tmp_path / "out") == {expected} and max(seen) == expected


def test_another_groups_input_opens_nothing_to_ours(tmp_path):
    (path := tmp_path / "rows.csv").touch(0o640)
    sources, group = Sources([path], tmp_path / "out"), path.stat().st_gid
    assert (sources.mode(group), sources.mode(group + 1)) == (0o660, 0o600)


def test_data_from_memory_and_recovered_text_are_for_the_owner_alone(tmp_path):
    OLD.save(tmp_path / "memory")
    (tmp_path / "public.txt").touch()
    made(texts={"candidates.jsonl": ""}, inputs=(tmp_path / "public.txt",)).save(tmp_path / "text")
    found = {path.name: path.stat().st_mode & 0o777 for path in (tmp_path / "text").iterdir()}
    assert found == {"candidates.jsonl": 0o600, "report.json": 0o644, "report.html": 0o644}
    assert modes(tmp_path / "memory") == {0o600}


def test_a_command_follows_the_files_in_its_flags(command):
    Path("rows.csv").chmod(0o600)
    assert command("rows.csv", "--out=private") == command("digits", "--out=digits") == 0
    assert command("digits", "--out=digits", "--overwrite") == 0
    assert (modes(Path("private")), modes(Path("digits"))) == ({0o600}, {0o644})


def test_a_second_run_at_once_is_refused_before_its_work(command, capsys):
    with claimed("out"):
        assert command("rows.csv", "--out=out", "--overwrite") == 2
        with pytest.raises(InputError, match="Another run"):
            OLD.save("out")
    assert "Another run" in capsys.readouterr().err and not command.runs
    assert not Path("out").exists()


KILLED = """
import itertools, os, signal, sys
from jaxsec.report.sources import Sources
from tests.report.test_folder import NEW

replace, count = os.replace, itertools.count()

def killing(*paths):
    replace(*paths)
    if next(count) == 5:  # the old files are out, and one new file is in
        os.kill(os.getpid(), signal.SIGKILL)

os.replace = killing
NEW.save(sys.argv[1], overwrite=True)
"""


def test_a_killed_run_blocks_nothing_and_loses_nothing(tmp_path):
    OLD.save(tmp_path)
    before = contents(tmp_path)
    ended = subprocess.run([sys.executable, "-c", KILLED, tmp_path], cwd=Path(__file__).parents[2])
    assert ended.returncode == -signal.SIGKILL and (tmp_path / "weights.npz").exists()
    with claimed(tmp_path):
        pass
    assert contents(tmp_path) == before


def test_a_failed_write_leaves_the_earlier_run_whole(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    OLD.save(tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        NEW.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("moves", range(9))
def test_ctrl_c_at_any_move_leaves_the_earlier_run_whole(tmp_path, monkeypatch, moves):
    OLD.save(tmp_path)
    before, replace, count = contents(tmp_path), os.replace, itertools.count()

    def interrupted(*paths):
        replace(*paths)
        if next(count) == moves:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        NEW.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before
