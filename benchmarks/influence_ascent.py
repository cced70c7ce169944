"""Influence ascent from many points of 784 features and ten classes: speed, or memory."""

import argparse
import functools
import os
import resource
import time

import jax
import numpy as np
import optax
from shared import fashion_mnist, seconds

from jaxsec import models, poisoning
from jaxsec.core import Rows, device_mesh, fit, map_points, prepare

STEPS, RATE, POINTS = 30, 0.05, 16_384
CHUNK_SIZES = (128, 256, 1024, 2048)
SETTINGS = poisoning.AscentSettings(steps=STEPS, tolerance=None, optimizer=optax.sgd(RATE))


@jax.jit
def gradient_function(train, validation):
    model, _ = fit(prepare(models.logistic(C=0.1), train, validation))
    return poisoning.influence(model)[0]


@jax.jit(static_argnames=("chunk_size", "mesh"))
def climb(delta, rules, x, y, chunk_size=None, mesh=None):
    def one(shared, point):
        return poisoning.ascend_point(*shared, *point, settings=SETTINGS)

    return map_points(one, chunk_size=chunk_size, mesh=mesh)((delta, rules), (x, y))


def best_rate(name, run):
    """Millions of point-steps a second, at the chunk size that suits `run` best."""
    best, size = min((seconds(functools.partial(run, n), 2), n) for n in CHUNK_SIZES)
    print(
        f"{name}, chunks of {size}: {POINTS * STEPS / best / 1e6:.2f} M point-steps/s", flush=True
    )
    return POINTS * STEPS / best / 1e6


def random_points(count):
    key = jax.random.key(0)
    # Rows are repeated, because drawing a million would itself set the peak of memory.
    x = jax.random.uniform(key, (min(count, POINTS), 784))
    x = jax.jit(lambda x: x[np.arange(count) % len(x)])(x)
    return jax.block_until_ready((x, jax.nn.one_hot(jax.random.randint(key, count, 0, 10), 10)))


def speed(delta, rules):
    import torch
    from peers import torch_ascent

    x, y = random_points(POINTS)
    expected, info = climb(delta, rules, x, y)
    assert np.all(info.steps == STEPS), "a point stopped early, so the work would differ"
    ours = max(
        best_rate(
            f"jaxsec on {count} device(s)",
            functools.partial(climb, delta, rules, x, y, mesh=device_mesh(count)),
        )
        for count in {1, jax.local_device_count()}
    )

    model, adjoint = delta.args
    arguments = jax.tree.map(lambda a: torch.tensor(np.array(a)), (model.params, adjoint, x, y))
    theirs = []
    for version in (torch_ascent.by_autograd, torch_ascent.by_hand, torch_ascent.thread_per_core):
        run = functools.partial(version, *arguments, RATE, STEPS)
        np.testing.assert_allclose(np.abs(run(1024).numpy() - expected).mean(), 0, atol=1e-5)
        theirs.append(best_rate(f"PyTorch {version.__name__}", run))

    square = jax.numpy.ones((2048, 2048))
    flops = 2 * 2048**3 / seconds(lambda: square @ square)
    ceiling = flops / (2 * 2 * 784 * 20) / 1e6  # a step is two products with a 20 × 784 matrix
    print(f"jaxsec is {ours / max(theirs):.2f}× the best PyTorch version")
    print(f"matrix products alone, at {flops / 1e9:.0f} GFLOP/s, would allow {ceiling:.2f} M")


def memory(delta, rules):
    x, y = random_points(1_000_000)
    started = time.perf_counter()
    result = jax.block_until_ready(climb(delta, rules, x, y))
    arrays = sum(array.nbytes for array in jax.tree.leaves((x, y, result)))
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux counts KiB
    print(
        f"a million points in {time.perf_counter() - started:.0f} s; the process peaked "
        f"{(peak - arrays) / 1e9:.2f} GB above the {arrays / 1e9:.2f} GB of input and output"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds Fashion-MNIST's four .gz files")
    parser.add_argument("--memory", action="store_true", help="run a million points instead")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", os.cpu_count())
    arrays = fashion_mnist(options.folder)
    train, validation = (
        Rows.from_labels(arrays[f"x_{part}"], arrays[f"y_{part}"], 10) for part in ("train", "val")
    )
    rules = poisoning.make_constraints(train.x, lower=0.0, upper=1.0)
    (memory if options.memory else speed)(gradient_function(train, validation), rules)


if __name__ == "__main__":
    main()
