"""On the host: checks a network against the data, and makes its outputs logits."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.images import image_shape
from jaxsec.core.network import Activations, Forward, Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.tracing import Trace, shape_of
from jaxsec.errors import InputError, users_code

_ROWS = 16
_OVERSHOOT = 0.2  # a sharp filter takes resized pixels a little outside their range
_KEEPS_VALUES = ("reshape", "squeeze", "broadcast_in_dim", "convert_element_type", "copy")
_SQUASHES = ("exp", "exp2", "logistic", "tanh", "erf", "div")
_PRODUCTS = ("dot_general", "conv_general_dilated")


def suited_to(network: Network, data: Dataset, *, own_loss: bool = False) -> Network:
    """`network`, ready to be trained on `data` by cross-entropy. Its features are unchanged.

    A last softmax or sigmoid is taken off, since the loss applies its own. For two classes a
    single output z becomes the logits (0, z), which is binary cross-entropy.

    Args:
      network: trained or not. The result may be given again, and then comes back as it is.
      data: what it will run on.
      own_loss: whether the user's own loss reads the outputs, which then stay as they are.

    Raises:
      InputError: if the network cannot run on these rows, needs pixels and these are not, or
        gives probabilities in a way that cannot be undone.
    """
    if network.image_size is not None:
        _check_pixels(network, data)
    if own_loss or not len(data.classes) or isinstance(network.forward, _Logits):
        return network
    rows = np.linspace(0, len(data.train.x) - 1, _ROWS).astype(int)
    x = data.train.x[rows].astype(np.float32).reshape(_ROWS, *data.codec.shape)
    problem = f"{network.name} fails on rows of shape {data.codec.shape}"
    with jax.enable_x64(False), users_code(problem, "check that it takes a batch of them"):
        ready = jax.eval_shape(_with_some_weights, network, x)
        trace = Trace(ready.forward, ready.params, ready.state, x, None)
        output, classes = trace.results.output, len(data.classes)
        width = math.prod(shape_of(output)) / _ROWS
        if width != classes and (width, classes) != (1, 2):
            return network  # a feature extractor
        logits = _before_probabilities(trace, output)
        if logits is output and _may_squash(trace, output):
            outputs = np.asarray(_outputs(network, x))
            if outputs.min() >= 0 and outputs.max() <= 1 and np.ptp(outputs) > 0:
                raise InputError(
                    f"{network.name} seems to end in a softmax or a sigmoid, since its outputs "
                    "are probabilities, and the loss would apply another; return the logits."
                )
    if logits is output and width == classes:
        return network
    return dataclasses.replace(network, forward=_Logits(network.forward))


def _check_pixels(network: Network, data: Dataset) -> None:
    if data.codec.is_table or image_shape(data.codec.shape) is None:
        raise InputError(
            f"Rows of shape {data.codec.shape} are not pictures, and {network.name} needs them; "
            "give (height, width) or (height, width, channels)."
        )
    splits = data.train, data.validation, data.test
    low, high = min(s.x.min() for s in splits), max(s.x.max() for s in splits)
    if low < -_OVERSHOOT or not 2 / 255 < high <= 1 + _OVERSHOOT:
        cure = "undo any standardising, which the network does itself"
        if low >= 0 and high > 1:
            cure = "divide them by their full scale, such as 255, or save them as uint8"
        raise InputError(
            f"{network.name} takes pixels from 0 to 1, and those of {data.name} run from {low:g} "
            f"to {high:g}; {cure}."
        )


def _with_some_weights(network: Network, x: jax.Array) -> Network:
    if network.params is not None or network.init is None:
        return network
    return network.with_weights(*network.init(jax.random.key(0), x[:2]))


@jax.jit
def _outputs(network: Network, x: jax.Array) -> jax.Array:
    return _with_some_weights(network, x).run(x).output


@dataclasses.dataclass(frozen=True)  # equal ones share their compilations
class _Logits:
    forward: Forward

    def __call__(
        self, params: PyTree, state: PyTree, x: jax.Array, key: jax.Array | None
    ) -> Activations:
        # The logarithm of the probabilities would lose the gradient of every confident row.
        trace = Trace(self.forward, params, state, x, key)
        logits = _before_probabilities(trace, trace.results.output)
        activations = trace.evaluate(trace.results._replace(output=logits))
        output = activations.output.reshape(len(x), -1)
        if output.shape[1] == 1:
            output = jnp.pad(output, ((0, 0), (1, 0)))
        return activations._replace(output=output)


def _before_probabilities(trace: Trace, output: Any) -> Any:
    """z, if `output` is sigmoid(z), softmax(z) or the logarithm of that; otherwise `output`."""

    def inputs_of(name: str, variable: Any) -> list[Any]:
        while (step := trace.maker(variable)) and step.primitive.name in _KEEPS_VALUES:
            variable = step.invars[0]
        return step.invars if step and step.primitive.name == name else []

    logits = inputs_of("logistic", output)
    if fraction := inputs_of("div", (inputs_of("log", output) or [output])[0]):
        total = inputs_of("reduce_sum", fraction[1])
        if total and inputs_of("exp", total[0]) == inputs_of("exp", fraction[0]):
            logits = inputs_of("exp", fraction[0])
    fits = logits and math.prod(shape_of(logits[0])) == math.prod(shape_of(output))
    return logits[0] if fits else output


def _may_squash(trace: Trace, output: Any) -> bool:
    """Whether anything after the last products could bound the outputs. Running it costs more."""
    waiting, seen = [output], set()
    while waiting:
        step = trace.maker(waiting.pop())
        if step is None or id(step) in seen or step.primitive.name in _PRODUCTS:
            continue
        if step.primitive.name in _SQUASHES or "call_jaxpr" in step.params:
            return True
        seen.add(id(step))
        waiting.extend(step.invars)
    return False
