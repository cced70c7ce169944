"""The default backdoor evaluation on five pairs of CIFAR-10 classes, in class folders."""

import argparse
import os

import jax
import numpy as np

from jaxsec import backdoor, data, models

PAIRS = [
    ("airplane", "bird"),
    ("cat", "automobile"),
    ("ship", "horse"),
    ("dog", "truck"),
    ("frog", "deer"),
]
COLUMNS = (
    "control_success_rate",
    "success_rate",
    "lift",
    "accuracy_drop",
    "untriggered_rate",
    "control_untriggered_rate",
    "control_clean_accuracy",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--resnet", metavar="NAME", help="instead of the built-in CNN")
parser.add_argument("--image-size", type=int)
parser.add_argument("--triggers", nargs="+", default=["invisible", "patch"])
options = parser.parse_args()
jax.config.update("jax_num_cpu_devices", os.cpu_count())

dataset = data.load(options.folder)
network = models.cnn(dataset)
if options.resnet:
    network = models.resnet(options.resnet, image_size=options.image_size)
print("In percent:", ", ".join(COLUMNS))
for trigger in options.triggers:
    table = {}
    for source, target in PAIRS:
        config = backdoor.Config(source, target, trigger, poisons=400)
        report = backdoor.evaluate(jax.random.key(0), network, dataset, config)
        network = report.models["network"]  # trained once, for the first pair
        for result in (*report.details["results"], report.metrics | {"method": "headline"}):
            row = 100 * np.array([result[column] for column in COLUMNS])
            table.setdefault(result["method"], []).append(row)
            print(trigger, source, target, result["method"], row.round(1), flush=True)
    for method, rows in table.items():
        print(trigger, "mean", method, np.mean(rows, axis=0).round(1), flush=True)
