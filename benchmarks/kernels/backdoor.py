"""The kernels of `jaxsec.backdoor`."""

from functools import partial

import jax
import numpy as np

from benchmarks.inputs import pictures, table
from benchmarks.kernels import Case
from benchmarks.kernels.core import KEY, ended
from jaxsec import backdoor, models
from jaxsec.core import Network
from jaxsec.models.networks import CNN
from jaxsec.trainers.blocks import logits


def cases(large):
    count, side, pairs = (64, 32, 2000) if large else (16, 16, 200)
    a, b = np.split(table(2 * pairs, 128, 4)[0], 2)
    for pairing in (backdoor.greedy_pairing, backdoor.optimal_pairing):
        yield (
            pairing.__name__,
            Case(pairing, (a, b), quality=lambda p: {"loss": float(backdoor.paired_loss(a, b, p))}),
        )
    yield "paired_loss", Case(backdoor.paired_loss, (a, b, np.arange(pairs)))
    yield "even_shares", Case(backdoor.even_shares, (pairs, 7), on_host=True)
    yield "deal", Case(partial(backdoor.deal, total=pairs // 2), (a.T[:4],))

    x, labels = pictures(8 * count, side)
    x = x / np.float32(255)
    patch = partial(backdoor.random_patch, side=side // 4, channels=3)
    yield "random_patch", Case(patch, (KEY,))
    yield "stamp", Case(backdoor.stamp, (x, patch(KEY)))
    network = models.from_linen(CNN(4), jax.jit(CNN(4).init)(KEY, x[:1]))
    forward = network.operations(x.shape[1:])  # after Winograd's saving
    features = partial(backdoor.features_of, Network.features)
    yield "features_of", Case(features, (network, x), len(x) * forward)

    sources, index = x[labels == 1][:count], np.flatnonzero(labels == 0)[:count]
    yield (
        "craft",
        Case(
            partial(backdoor.craft, Network.features),
            (network, x[index], sources, 16 / 255),
            25 * 2 * count * forward,
            lambda result: {"loss left": float(result[1].losses[-1] / result[1].losses[0])},
        ),
    )
    board, sizes = backdoor.pattern("checkerboard", x.shape[1:]), np.full(count, 0.03, np.float32)
    yield "pattern", Case(backdoor.pattern, ("checkerboard", x.shape[1:]), on_host=True)
    yield "hardest", Case(partial(backdoor.hardest, count=pairs // 2), (a, 0))
    yield "bystanders", Case(partial(backdoor.bystanders, count=count), (KEY, labels, 0))
    arguments = network, x[index], 0, board, sizes, 16 / 255
    yield "grade", Case(partial(backdoor.grade, logits), arguments, 10 * 2 * count * forward)
    universal, arguments = (
        partial(backdoor.universal_trigger, logits),
        (network, sources, 0, 4 / 255),
    )
    yield "universal_trigger", Case(universal, arguments, 20 * 2 * count * forward)
    gradient = jax.jit(backdoor.training_gradient)
    yield (
        "training_gradient",
        Case(backdoor.training_gradient, (network, x, 0), 3 * len(x) * forward),
    )
    yield (
        "match_gradients",
        Case(
            partial(backdoor.match_gradients, steps=5),
            (KEY, [network], [gradient(network, sources, 0)], x[index], 0, 16 / 255),
            5 * 9 * count * forward,
            lambda result: {"cosine": float(result[1].cosines[-1])},
        ),
    )
    embeddings = jax.jit(features)(network, x)
    problem = backdoor.HeadProblem.of(embeddings, labels, 0.1)
    control = jax.jit(backdoor.HeadProblem.fit)(problem, np.zeros((257, 4), np.float32))[0]
    aim = backdoor.Aim(embeddings[labels == 1], 0, embeddings[labels > 1])
    yield (
        "refine",
        Case(
            partial(backdoor.refine, Network.embed, steps=10),
            (network, problem, control, aim, index, x[index], x[index], 16 / 255),
            10 * 3 * count * forward,
            ended,
        ),
    )
