"""Influence ascent from many points of 784 features and ten classes, beside PyTorch."""

import functools

import jax
import numpy as np
import optax

from benchmarks import inputs
from benchmarks.measure import Result, repeated, share_of_machine
from jaxsec import models, poisoning
from jaxsec.core import Rows, device_mesh, fit, in_bfloat16, map_points, prepare

STEPS, POINTS = 30, 16_384


def gradient_function(arrays):
    train, validation = (
        Rows.from_labels(arrays[f"x_{part}"], arrays[f"y_{part}"], 10) for part in ("train", "val")
    )
    solved = jax.jit(
        lambda *rows: poisoning.influence(fit(prepare(models.logistic(0.1), *rows))[0])
    )
    return solved(train, validation)[0], poisoning.make_constraints(train.x, lower=0.0, upper=1.0)


@jax.jit(static_argnames=("chunk_size", "mesh", "narrow"))
def climb(delta, rules, rate, x, y, chunk_size=None, mesh=None, narrow=False):
    def one(shared, point):
        delta, rules, rate = shared
        settings = poisoning.AscentSettings(STEPS, tolerance=None, optimizer=optax.sgd(rate))
        delta = in_bfloat16(delta) if narrow else delta
        return poisoning.ascend_point(delta, rules, *point, settings=settings)

    return map_points(one, chunk_size=chunk_size, mesh=mesh)((delta, rules, rate), (x, y))


def random_points(count):
    key = jax.random.key(0)
    # Rows are repeated, because drawing a million would itself set the peak of memory.
    x = jax.random.uniform(key, (min(count, POINTS), 784))
    x = jax.jit(lambda x: x[np.arange(count) % len(x)])(x)
    return jax.block_until_ready((x, jax.nn.one_hot(jax.random.randint(key, count, 0, 10), 10)))


def run(settings):
    import torch

    from benchmarks.peers import DEVICE, finished, torch_ascent

    arrays = inputs.splits(*inputs.table(3000, 784, 10), 1000, 1000)
    if settings.full:
        arrays = inputs.fashion_mnist(settings.data / inputs.FASHION)
    delta, rules = gradient_function(arrays)
    x, y = random_points(POINTS if settings.full else POINTS // 4)
    # A first step of about a twentieth of the range, so that the points travel.
    rate = 0.05 / float(np.abs(jax.vmap(jax.grad(delta))(x, y)).mean())
    ours = functools.partial(climb, delta, rules, rate, x, y)
    chunk_sizes = (192, 256, 384, 1024) if jax.default_backend() == "cpu" else (4096, POINTS)

    def best(who, run):
        """At the chunk size that suits `run` best."""
        trials = {size: repeated(functools.partial(run, size), 2) for size in chunk_sizes}
        size = min(trials, key=lambda size: min(trials[size]))
        seconds = repeated(functools.partial(run, size), warm=True)
        quality = {"chunk": size, "mean Δ": float(jax.vmap(delta)(np.array(run(size)), y).mean())}
        quality["M point-steps/s"] = len(x) * STEPS / np.median(seconds) / 1e6
        # A step is two products with a 20 × 784 matrix. jaxsec's needs only 18 of those rows.
        share = share_of_machine(seconds, STEPS * x.size * 2 * 2 * 20)
        return Result("ascent", f"{len(x):,} points", who, seconds, share=share, quality=quality)

    assert np.all(ours()[1].steps == STEPS), "early stops would lessen the work"
    for who, options in (
        ("jaxsec", {"mesh": device_mesh()}),
        ("jaxsec, one device", {}),
        ("jaxsec, bfloat16", {"mesh": device_mesh(), "narrow": True}),
    ):
        yield best(who, lambda size, options=options: ours(size, **options)[0])

    model, adjoint = delta.args
    given = (model.params, adjoint, x, y)
    given = jax.tree.map(lambda array: torch.tensor(np.array(array), device=DEVICE), given)
    for version in (torch_ascent.by_autograd, torch_ascent.by_hand, torch_ascent.thread_per_core):
        run = functools.partial(version, *given, rate, STEPS)
        yield best(f"PyTorch, {version.__name__}", lambda size, run=run: finished(run(size)))
