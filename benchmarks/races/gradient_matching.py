"""A step of gradient matching beside ART and tuned PyTorch, and the detectors beside ART's."""

import functools

import jax
import numpy as np

from benchmarks import inputs
from benchmarks.measure import Result, compilation, repeated
from benchmarks.peers import torch_backdoor as peer
from jaxsec import backdoor, defences, models
from jaxsec.core import device_mesh
from jaxsec.models.networks import CNN

EPSILON, STEPS = 16 / 255, 5
gradient = jax.jit(backdoor.training_gradient)
match = jax.jit(backdoor.match_gradients, static_argnames=("steps", "mesh"))


def steps(module, params, x, aimed, target):
    """Each row has the cosine that its images reach, by jaxsec's gradient."""
    network, twin = models.from_linen(module, params), peer.classifier(module, params)
    wanted = gradient(network, aimed, target)

    def row(who, run, **spent):
        own, goal = (
            np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])
            for tree in (gradient(network, np.asarray(run()), target), wanted)
        )
        quality = {"cosine": float(own @ goal / np.linalg.norm(own) / np.linalg.norm(goal))}
        seconds = repeated(run, 2, warm=True)
        name = "gradient matching, by the step"
        return Result(name, f"{len(x)} images", who, seconds, STEPS, quality=quality, **spent)

    def ours():
        arguments = jax.random.key(0), [network], [wanted], x, target, EPSILON
        return match(*arguments, steps=STEPS, mesh=device_mesh())[0]

    with compilation() as spent:
        jax.block_until_ready(ours())
    yield row("jaxsec", ours, **spent)
    theirs = x, aimed, target, EPSILON, STEPS
    tuned = (functools.partial(peer.tuned_match, twin, *theirs, chunk) for chunk in (50, 100))
    yield min((row("tuned PyTorch", run) for run in tuned), key=lambda each: min(each.seconds))
    yield row("ART", peer.art_matcher(peer.as_stock(twin), *theirs))


def detectors(features, labels):
    """The share of rows on which each agrees with ART's, at the defaults of both."""
    for detector, theirs in (
        (defences.SpectralSignatures(), peer.art_spectral),
        (defences.ActivationClustering(), peer.art_clustering),
    ):
        run = functools.partial(detector.flags, features, labels)
        quality = {"agreement with ART": float(np.mean(run() == theirs(features, labels)))}
        yield Result(detector.title, f"{len(labels)} rows", seconds=repeated(run), quality=quality)


def run(settings):
    count = 400 if settings.full else 50
    x, labels = inputs.pictures(4 * count, 32)
    x, module = x / np.float32(255), CNN(4, 0.5, 0.25)
    params = jax.jit(module.init)(jax.random.key(0), x[:1])["params"]
    yield from steps(module, params, x[labels == 0], x[labels == 1][:50], 0)
    # In every class, a quarter of the rows are those of another class.
    labels = np.where(np.arange(len(x)) < count, (labels + 1) % 4, labels)
    yield from detectors(np.asarray(models.from_linen(module, params).features(x)), labels)
