"""Crafting beside ART and a tuned PyTorch loop, on the same weights, at ε = 16/255."""

import argparse
import functools
import os
import time
from pathlib import Path

import jax
import numpy as np
from flax import linen as nn
from flax.traverse_util import unflatten_dict
from peers import torch_backdoor as peer
from shared import seconds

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
    np.testing.assert_allclose(twin(peer.images(b)), goals, atol=1e-4 * goals.max())

    def loss(x):  # under the best one-to-one pairing, whichever library crafted `x`
        own = features(network, x)
        return backdoor.paired_loss(own, goals, backdoor.optimal_pairing(own, goals)) / len(x)

    def show(name, x, wall, steps):
        speed = f"{wall:.2f} s, {1000 * wall / steps:.1f} ms a step"
        print(f"  {name}: loss {loss(x):.0f} after {steps} steps, {speed}", flush=True)

    print(f"{len(a)} images, from a loss of {loss(a):.0f}")
    for name, model, steps in (
        ("ART", peer.as_stock(twin), art_steps),
        ("ART, tuned model", twin, 25),
    ):
        peer.art_craft(model, a, b, EPSILON, 2, ART_RATE)
        started = time.perf_counter()
        crafted = peer.art_craft(model, a, b, EPSILON, steps, ART_RATE)
        show(name, crafted, time.perf_counter() - started, steps)
    tuned = [functools.partial(peer.tuned_craft, twin, a, b, EPSILON, STEPS, n) for n in (50, 100)]
    show("tuned PyTorch", tuned[0](), min(seconds(run, 2) for run in tuned), STEPS)
    for name, model, mesh in (
        ("jaxsec", network, device_mesh()),
        ("jaxsec, one device", network, None),
        ("jaxsec, a stock Flax CNN", stock_network(module, params), device_mesh()),
    ):
        run = functools.partial(craft, Network.features, model, a, b, EPSILON, mesh=mesh)
        show(name, run()[0], seconds(run, 2), STEPS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="CIFAR-10 in class folders")
    parser.add_argument("run", help="the output of `jaxsec backdoor FOLDER`, for its weights")
    parser.add_argument("--images", type=int, nargs="*", default=[100, 400])
    parser.add_argument("--art-steps", type=int, default=ART_STEPS)
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", os.cpu_count())

    train = data.load(options.folder).train
    x = train.x.astype(np.float32).reshape(-1, 32, 32, 3)
    module = CNN(10, float(x.mean()), float(x.std()))
    saved = unflatten_dict(dict(np.load(Path(options.run, "weights.npz"))), sep="/")
    params = jax.device_put(saved["network"]["params"])
    for count in options.images:
        a, b = (x[train.labels == label][:count] for label in (2, 0))
        compare(module, params, a, b, options.art_steps)

    a, b = np.split(np.asarray(models.from_linen(module, params).features(x[::3][:2000])), 2)
    theirs = seconds(lambda: peer.art_pairing(peer.tensor(a), peer.tensor(b)), 1)
    ours = seconds(functools.partial(jax.jit(backdoor.greedy_pairing), a, b), 20)
    print(f"Pairing 1,000: ART {1000 * theirs:.0f} ms, greedy {1000 * ours:.1f} ms")


if __name__ == "__main__":
    main()
