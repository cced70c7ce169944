"""The default command on Fashion-MNIST: logistic, 5,000 rows, 3% poison."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from shared import fashion_mnist, flags, retrained_accuracy, run_command

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="holds Fashion-MNIST's four .gz files")
parser.add_argument("--C", type=float, default=0.1)
options = parser.parse_args()

arrays, hyperparameters = fashion_mnist(options.folder), {"C": options.C}
with tempfile.TemporaryDirectory() as scratch:
    np.savez(Path(scratch, "fashion.npz"), **arrays)
    wall, report = run_command(Path(scratch, "fashion.npz"), scratch, *flags(hyperparameters))
    poison = dict(np.load(Path(scratch, "poison.npz")))
for result in (report["controls"]["clean"], *report["details"]["results"]):
    print(f"{result['method']}: {100 * result['accuracy']:.1f}")
checked = retrained_accuracy("logistic", hyperparameters, arrays, poison["x"], poison["y"])
print(f"retrained in scikit-learn: {checked:.1f}\nwhole command, no cache: {wall:.0f} s")
