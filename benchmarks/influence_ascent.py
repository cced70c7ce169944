"""Influence ascent from many points of 784 features and ten classes: speed, or memory."""

import argparse
import functools
import resource
import time

import jax
import numpy as np
import optax
from shared import fashion_mnist, seconds

from jaxsec import models, poisoning
from jaxsec.core import Rows, fit, map_points, prepare

STEPS, RATE, POINTS = 30, 0.05, 16_384
CHUNK_SIZES = (128, 256, 512, 1024, 2048)
SETTINGS = poisoning.AscentSettings(steps=STEPS, optimizer=optax.sgd(RATE))


@jax.jit
def gradient_function(train, validation):
    model, _ = fit(prepare(models.logistic(C=0.1), train, validation))
    return poisoning.influence(model)[0]


@jax.jit(static_argnames="chunk_size")
def climb(delta, rules, x, y, chunk_size=None):
    def one(shared, point):
        return poisoning.ascend_point(*shared, *point, settings=SETTINGS)

    return map_points(one, chunk_size=chunk_size)((delta, rules), (x, y))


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
    ours, info = climb(delta, rules, x, y)
    assert np.all(info.steps == STEPS), "a point stopped early, so the work would differ"
    our_time = seconds(lambda: climb(delta, rules, x, y))
    print(f"jaxsec: {POINTS * STEPS / our_time / 1e6:.2f} M point-steps/s")

    model, adjoint = delta.args
    arguments = jax.tree.map(lambda a: torch.tensor(np.array(a)), (model.params, adjoint, x, y))
    for version in (torch_ascent.by_autograd, torch_ascent.by_hand):
        run = functools.partial(version, *arguments, RATE, STEPS)
        np.testing.assert_allclose(np.abs(run(1024).numpy() - ours).mean(), 0, atol=1e-5)
        best, size = min((seconds(functools.partial(run, n), 2), n) for n in CHUNK_SIZES)
        print(
            f"PyTorch {version.__name__}, chunks of {size}: {POINTS * STEPS / best / 1e6:.2f} M "
            f"point-steps/s; jaxsec is {best / our_time:.2f}× as fast"
        )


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
    arrays = fashion_mnist(options.folder)
    train, validation = (
        Rows.from_labels(arrays[f"x_{part}"], arrays[f"y_{part}"], 10) for part in ("train", "val")
    )
    rules = poisoning.make_constraints(train.x, lower=0.0, upper=1.0)
    (memory if options.memory else speed)(gradient_function(train, validation), rules)


if __name__ == "__main__":
    main()
