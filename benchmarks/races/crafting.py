"""Crafting beside ART and a tuned PyTorch loop, on the same weights, at ε = 16/255."""

import functools

import jax
import numpy as np
from flax import linen as nn
from flax.traverse_util import unflatten_dict

from benchmarks import inputs
from benchmarks.commands import command
from benchmarks.measure import Result, compilation, repeated, timed
from benchmarks.peers import torch_backdoor as peer
from jaxsec import backdoor, data, models
from jaxsec.core import Network, device_mesh
from jaxsec.models.networks import CNN

EPSILON, STEPS, ART_STEPS, ART_RATE = 16 / 255, 25, 500, 0.001
craft = jax.jit(backdoor.craft, static_argnames=("feature_fn", "recipe", "mesh"))


class StockCNN(nn.Module):
    """The same layers as a user would write them."""

    mean: float
    deviation: float

    @nn.compact
    def __call__(self, x):
        x = (x - self.mean) / self.deviation
        for channels in (32, 64, 128):
            x = nn.max_pool(nn.relu(nn.Conv(channels, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(10)(nn.relu(nn.Dense(256)(x.reshape(len(x), -1))))


def stock_network(module, params):
    stock = {"Dense_1": params["features"], "Dense_0": params["logits"]}
    for index, channels in enumerate(module.channels):
        stock[f"Conv_{index}"] = params[f"Conv_{index}"] | {"bias": params[f"bias_{channels}"]}
    return models.from_linen(StockCNN(module.mean, module.deviation), {"params": stock})


def compare(module, params, a, b, art_steps):
    network, twin = models.from_linen(module, params), peer.feature_model(module, params)
    features = jax.jit(Network.features)
    goals = features(network, b)
    np.testing.assert_allclose(twin(peer.images(b)).cpu(), goals, atol=1e-4 * goals.max())

    def loss(x):  # under the best one-to-one pairing, whichever library crafted `x`
        own = features(network, x)
        return backdoor.paired_loss(own, goals, backdoor.optimal_pairing(own, goals)) / len(x)

    def row(who, x, seconds, steps, **spent):
        quality = {"steps": steps, "loss": float(loss(x)), "from": float(loss(a))}
        return Result(
            "crafting, by the step",
            f"{len(a)} images",
            who,
            seconds,
            steps,
            quality=quality,
            **spent,
        )

    for who, model, options in (
        ("jaxsec", network, {}),
        ("jaxsec, one device", network, {"mesh": None}),
        ("jaxsec, a stock Flax CNN", stock_network(module, params), {}),
        ("jaxsec, bfloat16", network, {"recipe": backdoor.Recipe(bfloat16=True)}),
    )[: 4 if len(a) <= 100 else 3]:
        options = {"mesh": device_mesh()} | options
        run = functools.partial(craft, Network.features, model, a, b, EPSILON, **options)
        with compilation() as spent:
            crafted = jax.block_until_ready(run())[0]
        yield row(who, crafted, repeated(run, warm=True), STEPS, **spent)
    tuned = [functools.partial(peer.tuned_craft, twin, a, b, EPSILON, STEPS, n) for n in (50, 100)]
    seconds = min((repeated(run, 2) for run in tuned), key=min)
    yield row("tuned PyTorch", tuned[0](), seconds, STEPS)
    for who, model, steps in (
        ("ART", peer.as_stock(twin), art_steps),
        ("ART, on the tuned model", twin, STEPS),
    ):
        run = functools.partial(peer.art_craft, model, a, b, EPSILON, learning_rate=ART_RATE)
        run(2)
        seconds, crafted = timed(functools.partial(run, steps))
        yield row(who, crafted, [seconds], steps)


def run(settings):
    """On the weights that the default command trains."""
    source, out = settings.data / inputs.CIFAR, settings.scratch / "out"
    flags = "--source=airplane", "--target=bird"
    if not settings.full:
        source = settings.scratch / "pictures.npz"
        np.savez(source, **dict(zip("xy", inputs.pictures(3400, 32, 10), strict=True)))
        flags = "--source=0", "--target=2", "--epochs=2", "--poisons=20", "--refine-steps=0"
    yield command("whole command", "", ["backdoor", source, *flags], out)[0]

    train = data.load(source).train
    x = train.x.astype(np.float32).reshape(-1, 32, 32, 3)
    module = CNN(10, float(x.mean()), float(x.std()))
    saved = unflatten_dict(dict(np.load(out / "weights.npz")), sep="/")
    params = jax.device_put(saved["network"]["params"])
    for count in (100, 400) if settings.full else (50,):
        a, b = (x[train.labels == label][:count] for label in (2, 0))
        yield from compare(module, params, a, b, ART_STEPS if settings.full else 50)

    spread = x[:: len(x) // 2000][:2000]
    a, b = np.split(np.asarray(models.from_linen(module, params).features(spread)), 2)
    greedy = functools.partial(jax.jit(backdoor.greedy_pairing), *jax.device_put((a, b)))
    theirs = functools.partial(peer.art_pairing, peer.tensor(a), peer.tensor(b))
    for who, pair in (("jaxsec", greedy), ("ART's method", theirs)):
        quality = {"distinct partners": len(np.unique(pair()))}
        yield Result("pairing", "1,000 images", who, repeated(pair, 20, warm=True), quality=quality)
