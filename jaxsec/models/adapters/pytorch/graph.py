"""Runs an exported graph of ATen operations with JAX."""

import dataclasses
import functools
import operator
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.fx.node import Node, map_aggregate, map_arg

from jaxsec.errors import InputError, in_brief
from jaxsec.models.adapters.pytorch import layers, operations

_RANDOM = operations.RANDOM | layers.RANDOM_LAYERS
_PLAIN = operations.TENSOR | layers.LAYERS
_PLACEMENT = ("device", "layout", "memory_format", "non_blocking", "pin_memory")
_SUPPORTED = frozenset(
    {*_RANDOM, *_PLAIN, *operations.POINTWISE, *layers.CHANNELS_LAST, *layers.RESAMPLING}
)
_STRUCTURAL = ("getitem", "sym_size", "sym_numel", "_assert_tensor_metadata")


@dataclasses.dataclass(frozen=True)
class _ChannelsLast:
    """A tensor whose second axis is stored last, so that nothing moves between convolutions."""

    stored: jax.Array


def name_of(operation: Any) -> str:
    """An ATen operation's name without its overload. Others keep their namespace."""
    if getattr(operation, "namespace", "aten") not in ("aten", "higher_order"):
        return operation.name()
    return getattr(operation, "overloadpacket", operation).__name__


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """A copy on the host, in 32 bits."""
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.int64:
        tensor = tensor.int()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy().copy()


class Graph:
    """What depends on the batch, the weights or a key runs in JAX. PyTorch computes the rest."""

    def __init__(
        self, program: torch.export.ExportedProgram, weights: Mapping[str, str], name: str
    ):
        """`weights` maps each of the program's names for a weight to its name in the pytree."""
        signature, self._name = program.graph_signature, name
        self._nodes, self._results = list(program.graph.nodes), signature.user_outputs
        (self._batch,) = signature.user_inputs
        targets = {spec.arg.name: spec.target for spec in signature.input_specs if spec.target}
        tensors = program.state_dict | program.constants
        self._weights = {node: weights[key] for node, key in targets.items() if key in weights}
        self._constants = {
            node: tensors[key] for node, key in targets.items() if key not in weights
        }
        updates = signature.buffers_to_mutate.items()
        self._updates = {weights[key]: node for node, key in updates if key in weights}
        if signature.parameters_to_mutate:
            raise InputError(f"{name} changes its own parameters as it runs; make those buffers.")
        self._traced = {self._batch, *self._weights}
        for node in self._nodes:
            if node.op == "call_function":
                self._admit(node)

    def _admit(self, node: Node) -> None:
        name = name_of(node.target)
        random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if not random and not any(n.name in self._traced for n in node.all_input_nodes):
            return
        if name not in _SUPPORTED and name not in _STRUCTURAL:
            raise self._refusal(node, f"uses the operation {name}, which is not supported")
        if not name.startswith("sym_"):
            self._traced.add(node.name)

    def _refusal(self, node: Node, problem: str) -> InputError:
        modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        place = "".join(modules[-1:]).removeprefix("module").lstrip(".") or "forward"
        return InputError(
            f"In its {place}, {self._name} {problem}; write that step with other operations."
        )

    def run(
        self, weights: Mapping[str, Any], x: jax.Array, key: jax.Array, frozen: Collection[str]
    ) -> tuple[list[jax.Array], dict[str, jax.Array]]:
        """The module's results, and the new values of the buffers that it changes."""
        values: dict[str, Any] = {self._batch: x, **self._constants}
        for node, name in self._weights.items():
            weight = jnp.asarray(weights[name])
            values[node] = jax.lax.stop_gradient(weight) if name in frozen else weight
        for index, step in enumerate(self._nodes):
            if step.op == "call_function":
                args, kwargs = map_arg((step.args, step.kwargs), lambda n: values[n.name])
                try:
                    values[step.name] = self._apply(step, args, kwargs, (key, index))
                except (TypeError, ValueError, IndexError, NotImplementedError) as error:
                    problem = f"uses {name_of(step.target)} in a way that is not supported"
                    raise self._refusal(step, f"{problem} ({in_brief(error)})") from error
        changed = {name: _plain(values[node]) for name, node in self._updates.items()}
        return [_plain(values[str(node)]) for node in self._results], changed

    def _apply(self, node: Node, args: Any, kwargs: Any, seed: tuple[jax.Array, int]) -> Any:
        name, target = name_of(node.target), node.target
        assert callable(target)
        if name.startswith("_assert"):
            return None
        if target is operator.getitem:
            if args[1] >= len(args[0]):
                raise NotImplementedError("only the first result of the step before is computed")
            return args[0][args[1]]
        if name in ("sym_size", "sym_numel"):
            shape = _shape(args[0])
            return shape[args[1]] if name == "sym_size" else int(np.prod(shape))
        if node.name not in self._traced:
            return target(*args, **kwargs)
        kwargs = {key: _plain(value) for key, value in kwargs.items() if key not in _PLACEMENT}
        stored = [arg.stored.ndim for arg in args if isinstance(arg, _ChannelsLast)]
        if name in operations.POINTWISE and stored:
            rank = max(len(_shape(arg)) for arg in args)
            if set(stored) == {rank}:
                aligned = (_channels_last(arg, rank) for arg in args)
                return _ChannelsLast(operations.POINTWISE[name](*aligned, **kwargs))
        if name == "constant_pad_nd" and stored and len(args[1]) <= 2 * (stored[0] - 2):
            edges = 0, 0, *args[1]  # they run from the last axis
            return _ChannelsLast(_PLAIN[name](args[0].stored, edges, *args[2:], **kwargs))
        if name in layers.CHANNELS_LAST or name in layers.RESAMPLING:
            layer = layers.CHANNELS_LAST.get(name) or functools.partial(layers.resampled, target)
            return _by_channel(name, layer, args[0], _plain(args[1:]), kwargs)
        if name in _RANDOM:
            return _RANDOM[name](jax.random.fold_in(*seed), *_plain(args), **kwargs)
        return (_PLAIN.get(name) or operations.POINTWISE[name])(*_plain(args), **kwargs)


def _by_channel(name: str, layer: Any, x: Any, args: Any, kwargs: Any) -> Any:
    rank = len(_shape(x))
    # Pooling and padding also take a tensor with no batch axis.
    unbatched = f"{rank - 1}d" in name
    result = layer(_channels_last(x, rank + unbatched), *args, **kwargs)
    first = _ChannelsLast(result[0] if isinstance(result, tuple) else result)
    first = _plain(first)[0] if unbatched else first
    return (first, *result[1:]) if isinstance(result, tuple) else first


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, _ChannelsLast):
        rows, *space, channels = value.stored.shape
        return rows, channels, *space
    return tuple(getattr(value, "shape", ()))


def _channels_last(value: Any, rank: int) -> Any:
    """`value`, broadcast to `rank` axes, with the second one last."""
    if isinstance(value, _ChannelsLast) and value.stored.ndim == rank:
        return value.stored
    if not (shape := _shape(value)):
        return _plain(value)
    return jnp.moveaxis(_plain(value).reshape(*[1] * (rank - len(shape)), *shape), 1, -1)


def _plain(values: Any) -> Any:
    """Arguments as JAX takes them, with axes in PyTorch's order."""

    def convert(value: Any) -> Any:
        if isinstance(value, _ChannelsLast):
            return jnp.moveaxis(value.stored, -1, 1)
        if isinstance(value, torch.dtype):
            return as_array(torch.empty(0, dtype=value)).dtype
        return jnp.asarray(as_array(value)) if isinstance(value, torch.Tensor) else value

    return map_aggregate(values, convert)
