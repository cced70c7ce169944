"""The damage that the default poisoning evaluation finds in public data."""

import numpy as np
from flax import linen as nn

from benchmarks import inputs
from benchmarks.commands import command
from benchmarks.judge import retrained_accuracy

SMALL_CNN = "--model=benchmarks.damage:SmallCNN"


class SmallCNN(nn.Module):
    """Two strided convolutions and a last layer."""

    classes: int

    @nn.compact
    def __call__(self, x):
        x = x.reshape(len(x), 28, 28, 1)
        for channels in (8, 16):
            x = nn.relu(nn.Conv(channels, (3, 3), 2)(x))
        return nn.Dense(self.classes)(x.reshape(len(x), -1))


def on_fashion(settings, *flags):
    """A row with each method's figure for the goal."""
    path = settings.scratch / "fashion.npz"
    np.savez(path, **inputs.fashion_mnist(settings.data / inputs.FASHION))
    result, report = command(
        " ".join(flags), "", ["poison", path, *flags], settings.scratch / "out"
    )
    for row in (report["controls"]["clean"], *report["details"]["results"]):
        result.quality[row["method"]] = row["figure"]
    for row in report["details"]["screened"]:
        result.quality[f"screened {row['method']}"] = row["accuracy"]
        result.quality[f"caught {row['method']}"] = row["caught"] if row["rows"] else None
    return result


def fashion(settings):
    result = on_fashion(settings, "--C=0.1")
    arrays, poison = (
        np.load(settings.scratch / name) for name in ("fashion.npz", "out/poison.npz")
    )
    result.quality["in scikit-learn"] = retrained_accuracy(
        "logistic", {"C": 0.1}, arrays, poison["x"], poison["y"]
    )
    yield result
    yield on_fashion(settings, "--model=mlp")


def screens(settings):
    yield on_fashion(settings, "--model=mlp", "--screens=all")


def cnn(settings):
    yield on_fashion(settings, SMALL_CNN)


def goals(settings):
    """The recall of coats."""
    for model in ("--model=mlp", SMALL_CNN):
        yield on_fashion(settings, model, "--goal=class:4")
