"""The damage that the default poisoning and backdoor evaluations find in public data."""

import functools

import jax
import numpy as np

from benchmarks import inputs
from benchmarks.commands import command
from benchmarks.judge import retrained_accuracy
from benchmarks.measure import Result, timed
from jaxsec import backdoor, data, models

PAIRS = [
    ("airplane", "bird"),
    ("cat", "automobile"),
    ("ship", "horse"),
    ("dog", "truck"),
    ("frog", "deer"),
]
RATES = "control_success_rate", "success_rate", "lift", "control_clean_accuracy", "accuracy_drop"


def on_fashion(settings, *flags):
    """A row with each method's test accuracy."""
    path = settings.scratch / "fashion.npz"
    np.savez(path, **inputs.fashion_mnist(settings.data / inputs.FASHION))
    result, report = command(
        " ".join(flags), "", ["poison", path, *flags], settings.scratch / "out"
    )
    for row in (report["controls"]["clean"], *report["details"]["results"]):
        result.quality[row["method"]] = row["accuracy"]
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
    yield on_fashion(settings, "--model=mlp", "--screens=all", "--effort=0.4")


def cnn(settings):
    flags = "--model=cnn", "--screens=all", "--epochs=2", "--seeds=2", "--effort=0.3"
    yield on_fashion(settings, *flags)


def on_cifar(dataset, network, pairs, triggers):
    for trigger in triggers:
        rows = []
        for source, target in pairs:
            config = backdoor.Config(source, target, trigger, poisons=400)
            run = functools.partial(backdoor.evaluate, jax.random.key(0), network, dataset, config)
            seconds, report = timed(run)
            network = report.models["network"]  # trained once, for the first pair
            rows.append({name: report.metrics[name] for name in RATES})
            rows[-1]["lift by matching alone"] = report.details["results"][0]["lift"]
            yield Result(trigger, f"{source} as {target}", seconds=[seconds], quality=rows[-1])
        mean = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
        yield Result(trigger, "mean", quality=mean)


def pairs(settings):
    dataset = data.load(settings.data / inputs.CIFAR)
    yield from on_cifar(dataset, models.cnn(dataset), PAIRS, ("invisible", "patch"))


def resnet(settings):
    network = models.resnet("timm/resnet18.a1_in1k", image_size=64)
    yield from on_cifar(data.load(settings.data / inputs.CIFAR), network, PAIRS[:1], ["invisible"])
