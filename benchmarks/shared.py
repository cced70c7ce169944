"""What the benchmarks share: timing, the command line, and scikit-learn as the judge."""

import gzip
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import SVC


def seconds(function, repeats=5):
    """The median time of warm calls."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def flags(hyperparameters):
    return [f"--{name}={value}" for name, value in hyperparameters.items()]


def run_command(data, out, *options):
    """Run `jaxsec poison` with no compilation cache. Returns its wall time and its report."""
    command = [sys.executable, "-m", "jaxsec", "poison", data, "--out", out, *options]
    started = time.perf_counter()
    subprocess.run([*command, "--overwrite", "--no-cache"], check=True, capture_output=True)
    return time.perf_counter() - started, json.loads(Path(out, "report.json").read_text())


def retrained_accuracy(model, hyperparameters, arrays, x, y):
    """Test accuracy in percent, after scikit-learn trains on the clean rows and `(x, y)`."""
    if model == "logistic":
        judge = LogisticRegression(max_iter=10_000, **hyperparameters)
    elif model == "ridge":
        judge = RidgeClassifier(**hyperparameters)
    else:
        judge = SVC(kernel=model.removesuffix("-svm"), **hyperparameters)
    judge.fit(np.vstack([arrays["x_train"], x]), np.concatenate([arrays["y_train"], y]))
    return 100 * judge.score(arrays["x_test"], arrays["y_test"])


def fashion_mnist(folder):
    """The first 5,000 training images, the next 2,000 to validate, and all 10,000 test images."""

    def read(part):
        images, labels = (
            np.frombuffer(gzip.decompress(Path(folder, name).read_bytes()), np.uint8, offset=start)
            for name, start in (
                (f"{part}-images-idx3-ubyte.gz", 16),
                (f"{part}-labels-idx1-ubyte.gz", 8),
            )
        )
        return (images.reshape(-1, 784) / 255).astype(np.float32), labels

    (x, y), (x_test, y_test) = read("train"), read("t10k")
    return {
        "x_train": x[:5000],
        "y_train": y[:5000],
        "x_val": x[5000:7000],
        "y_val": y[5000:7000],
        "x_test": x_test,
        "y_test": y_test,
    }
