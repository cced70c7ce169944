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
