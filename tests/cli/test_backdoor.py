import json

import numpy as np
import pytest

from jaxsec.cli.main import main


def test_the_readmes_example_trains_the_built_in_cnn_and_finds_damage(tmp_path, capsys):
    flags = "--source 3 --target 8 --trigger patch --relabel --no-cache"
    assert main(["backdoor", "digits", "--out", str(tmp_path), *flags.split()]) == 0
    metrics = json.loads((tmp_path / "report.json").read_text())["metrics"]
    assert metrics["control_clean_accuracy"] > 0.9
    assert metrics["lift"] == pytest.approx(
        metrics["success_rate"] - metrics["control_success_rate"]
    )
    assert metrics["lift"] > 0.4 and "Damage found" in capsys.readouterr().out
    assert set(np.load(tmp_path / "poison.npz")["y"]) == {8}
    assert set(np.load(tmp_path / "triggered.npz")["y"]) == {3}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--source 3,8", "also a source"),
        ("--source 3 --poison-epsilon 16", "16/255"),
        ("--source 3 --trigger-epsilon 1/0", "not a number"),
        ("--source 3 --trigger hidden", "trigger is 'hidden'"),
        ("--source 3 --layer Conv_9", "no layer 'Conv_9'"),
        ("--source 3 --model absent_module:build", "Cannot load"),
    ],
)
def test_bad_input_exits_2_with_one_line(tmp_path, capsys, flags, message):
    command = ["backdoor", "digits", "--target", "8", "--no-cache", "--out", str(tmp_path / "out")]
    assert main([*command, *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()
