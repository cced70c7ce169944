"""The lift that default backdoor evaluations find in CIFAR-10, under each kind of training."""

import dataclasses
import functools

import jax
import numpy as np

from benchmarks import inputs
from benchmarks.commands import command
from benchmarks.measure import Result, timed
from jaxsec import backdoor, data, models
from jaxsec.core.dataset import Split

PAIRS = [
    ("airplane", "bird"),
    ("cat", "automobile"),
    ("ship", "horse"),
    ("dog", "truck"),
    ("frog", "deer"),
]
RATES = "control_success_rate", "success_rate", "lift", "control_clean_accuracy", "accuracy_drop"
RATES += "control_target_recall", "target_recall"


def over_pairs(dataset, cases, network=None, pairs=PAIRS, more=lambda report: {}):
    """For each case's options, a row for each pair and their mean."""
    network = network or models.cnn(dataset)
    for name, options in cases.items():
        rows = []
        for source, target in pairs:
            config = backdoor.Config(source, target, **{"poisons": 400, "curve": False} | options)
            run = functools.partial(backdoor.evaluate, jax.random.key(0), network, dataset, config)
            seconds, report = timed(run)
            network = report.models["network"]  # trained once, for the first pair
            rows.append({rate: report.metrics[rate] for rate in RATES} | more(report))
            each = {row["method"]: row["lift"] for row in report.details["results"]}
            yield Result(name, f"{source} as {target}", seconds=[seconds], quality=rows[-1] | each)
        mean = {rate: float(np.mean([row[rate] for row in rows])) for rate in rows[0]}
        yield Result(name, "mean", quality=mean)


def cifar(settings):
    return data.load(settings.data / inputs.CIFAR)


def triggers(training):
    return {kind: {"training": training, "trigger": kind} for kind in ("invisible", "patch")}


def last_layer(settings):
    yield from over_pairs(cifar(settings), triggers("last-layer"))


def all_layers(settings):
    yield from over_pairs(cifar(settings), triggers("all-layers"))


def scratch(settings):
    cases = triggers("scratch") | {"8/255": {"training": "scratch", "trigger_epsilon": 8 / 255}}
    yield from over_pairs(cifar(settings), cases)


def transfer(settings):
    """The exports of `--training scratch`, in another CNN that PyTorch trains with flips."""
    from benchmarks.peers.torch_backdoor import other_cnn

    dataset = cifar(settings)
    x = np.round(255 * dataset.train.x).astype(np.uint8).reshape(-1, *dataset.codec.shape)
    control = other_cnn(x, dataset.train.labels)

    def in_pytorch(report):
        poison, poisoned = report.arrays["poison"], x.copy()
        row_of = {position: row for row, position in enumerate(dataset.train.position)}
        poisoned[[row_of[position] for position in poison["index"]]] = poison["x"]
        before, after = (
            np.mean(dataset.classes[model(report.arrays["triggered"]["x"])] == poison["y"][0])
            for model in (control, other_cnn(poisoned, dataset.train.labels))
        )
        return {"control in PyTorch": before, "lift in PyTorch": after - before}

    cases = {"invisible": {"training": "scratch", "seeds": 1}}
    yield from over_pairs(dataset, cases, more=in_pytorch)


def chosen(settings):
    """A network from all the training images, whose last layer is refitted on 250 of each class."""
    dataset, key = cifar(settings), jax.random.key(0)
    config = backdoor.Config(*PAIRS[0], training="none", attacks="feature-matching", poisons=1)
    network = backdoor.evaluate(key, models.cnn(dataset), dataset, config).models["network"]
    options = {"chosen": 20, "poisons": 25, "poison_epsilon": 8 / 255}
    yield from over_pairs(with_fewer_images(dataset, 250), {"chosen images": options}, network)


def with_fewer_images(dataset, each):
    labels = dataset.train.labels
    rows = np.concatenate([np.flatnonzero(labels == label)[:each] for label in np.unique(labels)])
    return dataclasses.replace(dataset, train=Split(*(part[rows] for part in dataset.train)))


def resnet(settings):
    network = models.resnet("timm/resnet18.a1_in1k", image_size=64)
    yield from over_pairs(cifar(settings), {"invisible": {}}, network, PAIRS[:1])


def commands(settings):
    arguments = ["backdoor", settings.data / inputs.CIFAR, "--source=airplane", "--target=bird"]
    for flags in ([], ["--training=scratch"]):
        yield command(
            "whole command", " ".join(flags), arguments + flags, settings.scratch / "out"
        )[0]
