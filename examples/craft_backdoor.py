"""Both crafting steps as kernels, around an NNX module, for several limits at once."""

import jax
import jax.numpy as jnp
from flax import nnx

from jaxsec import backdoor, data, models
from jaxsec.core import Network


class Model(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(1, 16, (3, 3), rngs=rngs)
        self.head = nnx.Linear(16 * 4 * 4, 10, rngs=rngs)

    def __call__(self, x):
        x = nnx.max_pool(nnx.relu(self.conv(x)), (2, 2), (2, 2))
        return self.head(x.reshape(len(x), -1))


train = data.load("digits").train
images = train.x.reshape(-1, 8, 8, 1)
sources, targets = images[train.labels == 3][:50], images[train.labels == 8][:80]
network = models.from_nnx(Model(nnx.Rngs(0)))  # put your trained module here


def attack(network, poison_epsilon):
    triggered, _ = backdoor.craft(Network.features, network, sources, targets, 4 / 255)
    return backdoor.craft(Network.features, network, targets, triggered, poison_epsilon)


limits = jnp.array([8, 16, 64])
poison, info = jax.jit(jax.vmap(attack, (None, 0)))(network, limits / 255)
for limit, losses in zip(limits, info.losses, strict=True):
    print(f"ε = {limit}/255: the loss fell from {losses[0]:.2f} to {losses[-1]:.2f}")
