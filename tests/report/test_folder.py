import itertools
import os

import pytest

from jaxsec.errors import InputError
from jaxsec.report import folder


def test_a_run_is_replaced_only_when_asked(tmp_path):
    folder.write(tmp_path, {"poison.csv": b"old", "report.json": b"old"})
    (tmp_path / "mine.txt").touch()
    with pytest.raises(InputError, match="already holds"):
        folder.write(tmp_path, {"report.json": b"new"})
    folder.write(tmp_path, {"report.json": b"new"}, overwrite=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "report.json": b"new",
        "mine.txt": b"",
    }


def test_a_failed_write_leaves_the_earlier_run_whole(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    folder.write(tmp_path, {"report.json": b"old"})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        folder.write(tmp_path, {"report.json": b"new"}, overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("moves", range(4))
def test_ctrl_c_at_any_move_leaves_the_earlier_run_whole(tmp_path, monkeypatch, moves):
    old = {"poison.csv": b"old", "report.json": b"old"}
    folder.write(tmp_path, old)
    replace, count = os.replace, itertools.count()

    def interrupted(*paths):
        replace(*paths)
        if next(count) == moves:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        folder.write(tmp_path, {"poison.npz": b"new", "report.json": b"new"}, overwrite=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == old
