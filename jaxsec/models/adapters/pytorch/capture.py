"""Exports a private copy of a PyTorch module, for each shape and mode that is asked for."""

import contextlib
import copy
import io
import logging
import threading
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from jaxsec.errors import InputError, in_brief, users_code
from jaxsec.models.adapters.pytorch.graph import Graph, as_array, name_of
from jaxsec.models.adapters.pytorch.layers import RESAMPLING

_PROBE_ROWS = 5  # no picture has this many channels, so a batch cannot pass for one picture
_BRANCHES = ("GuardOnDataDependentSymNode", "DataDependentOutputException")
_KEPT_WHOLE = {"detach", "linear", "matmul", "roll", "scaled_dot_product_attention", "softplus"}
_KEPT_WHOLE |= {"hardsigmoid", "hardswish", "mish", "silu", "_safe_softmax", *RESAMPLING}
_generator_lock = threading.RLock()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds PyTorch's global generator, and then puts it back as it was."""
    with _generator_lock, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def weights_of(module: nn.Module) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Copies of the parameters that train, and of the frozen ones and the buffers."""
    tensors: dict[str, Any] = dict(module.named_parameters()) | dict(module.named_buffers())
    if any(map(nn.parameter.is_lazy, tensors.values())):
        raise InputError(
            f"{type(module).__name__} has lazy layers with no weights yet; call it on one batch "
            "first."
        )
    trained = {name for name, tensor in module.named_parameters() if tensor.requires_grad}
    others = [n for n in tensors if n not in trained and not n.endswith("num_batches_tracked")]
    params, state = ({n: as_array(tensors[n]) for n in names} for names in (trained, others))
    return params, state


class Exported(NamedTuple):
    graph: Graph
    rows: Any  # the batch sizes that it serves, as a container
    frozen: frozenset[str]  # parameters that `torch.no_grad` keeps from training


class _Observed(nn.Module):
    """Returns the module's output, its features and the input of its last `Linear`."""

    def __init__(self, module: nn.Module, layer: str | None, has_head: bool):
        super().__init__()
        self.module, self.layer, self.has_head = module, layer, has_head

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        seen: dict[str, Any] = {}

        # They are cloned, since a later step may work in place.
        def before_linear(_: nn.Module, inputs: Any) -> None:
            seen["embedding"] = inputs[0].clone()

        def after_layer(_: nn.Module, inputs: Any, output: Any) -> None:
            seen["features"] = (output if torch.is_tensor(output) else output[0]).clone()

        with contextlib.ExitStack() as hooks:
            for part in self.module.modules():
                if self.has_head and isinstance(part, nn.Linear):
                    hooks.enter_context(part.register_forward_pre_hook(before_linear))
            if self.layer is not None:
                chosen = self.module.get_submodule(self.layer)
                hooks.enter_context(chosen.register_forward_hook(after_layer))
            output = self.module(x.clone())
        output, name = getattr(output, "logits", output), type(self.module).__name__
        if not torch.is_tensor(output):
            raise InputError(f"{name} returns a {type(output).__name__}; return one tensor.")
        if self.layer is not None and "features" not in seen:
            raise InputError(f"{name} never calls its layer {self.layer!r}; choose another.")
        embedding = seen.get("embedding", output)
        return output, seen.get("features", embedding), embedding


class Exporter:
    """Holds the copy, so that the user's module is never run or changed."""

    def __init__(self, module: nn.Module, layer: str | None, has_head: bool):
        self.name = type(module).__name__
        if isinstance(module, torch.jit.ScriptModule):
            raise InputError("The module is TorchScript; give the module that it was made from.")
        paths = [path for path, _ in module.named_modules() if path]
        if layer is not None and (layer := layer.replace("/", ".")) not in paths:
            shown = sorted(paths, key=lambda path: path.count("."))[:30]
            raise InputError(f"The module has no layer {layer!r}; choose from {', '.join(shown)}.")
        with users_code(f"{self.name} cannot be copied", "make it work with copy.deepcopy"):
            module = copy.deepcopy(module).float().cpu()
        self._observed = _Observed(module, layer, has_head)
        self._exported: dict[tuple[tuple[int, ...], bool], list[Exported]] = {}
        self._graphs: dict[tuple[Any, ...], Graph] = {}
        # A tied weight has several paths, and goes by the first.
        first: dict[int, str] = {}
        tensors = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
        self._weights = {
            f"module.{path}": first.setdefault(id(tensor), path)
            for path, tensor in tensors
            if not path.endswith("num_batches_tracked")
        }

    def attempt(self, shape: tuple[int, ...]) -> None:
        """Raises whatever the module does on rows of this shape."""
        with seeded(0), torch.no_grad():
            output = self._observed.eval()(torch.zeros(_PROBE_ROWS, *shape))[0]
        if output.shape[:1] != (_PROBE_ROWS,):
            raise ValueError(f"{_PROBE_ROWS} rows give a result of shape {tuple(output.shape)}")

    def exported(self, shape: tuple[int, ...], training: bool) -> Exported:
        """For a batch of this shape. Most modules need one export for every size of batch."""
        rows, known = shape[0], self._exported.setdefault((shape[1:], training), [])
        for exported in known:
            if rows in exported.rows:
                return exported
        with seeded(0), torch.enable_grad(), _quiet():
            self._observed.train(training)
            known.append(self._export(shape))
        return known[-1]

    def _export(self, shape: tuple[int, ...]) -> Exported:
        try:
            program = self._trace((max(shape[0], 2), *shape[1:]), torch.export.Dim.AUTO)
            rows = _batch_sizes(program)
        except Exception:  # perhaps only because the size was left open
            rows = ()
        try:
            if shape[0] not in rows:
                program, rows = self._trace(shape, None), (shape[0],)
            code = program.graph_module.print_readable(False)
            # Without dropout or BatchNorm the two modes are one graph.
            if (key := (code, shape[1:], rows)) not in self._graphs:
                self._graphs[key] = Graph(_decomposed(program), self._weights, self.name)
            frozen = self._without_gradient(shape) if "set_grad_enabled" in code else ()
        except InputError:
            raise
        except Exception as error:
            cause = in_brief(error)
            if type(error).__name__ in _BRANCHES:
                cause = "it branches on a tensor's value, or turns one into a Python number"
            raise InputError(
                f"PyTorch cannot export {self.name} ({cause}); keep forward to tensor operations, "
                "with no .item(), .numpy() or if on a tensor."
            ) from error
        return Exported(self._graphs[key], rows, frozenset(frozen))

    def _trace(self, shape: tuple[int, ...], rows: Any) -> torch.export.ExportedProgram:
        example = torch.zeros(shape)
        return torch.export.export(self._observed, (example,), dynamic_shapes=({0: rows},))

    def _without_gradient(self, shape: tuple[int, ...]) -> list[str]:
        params = {n: p for n, p in self._observed.module.named_parameters() if p.requires_grad}
        output = self._observed(torch.zeros(_PROBE_ROWS, *shape[1:]))[0]
        if not output.requires_grad:
            return list(params)
        gradients = torch.autograd.grad(output.sum(), list(params.values()), allow_unused=True)
        return [name for name, gradient in zip(params, gradients, strict=True) if gradient is None]


def _batch_sizes(program: torch.export.ExportedProgram) -> Any:
    batch = next(n for n in program.graph.nodes if n.name in program.graph_signature.user_inputs)
    rows = batch.meta["val"].shape[0]
    if isinstance(rows, int) or rows.node.expr.is_number:
        return (int(rows),)
    bounds = program.range_constraints[rows.node.expr]
    # Any other condition on the size, such as that it is even, holds for the example alone.
    if any("_assert_scalar" in str(node.target) for node in program.graph.nodes):
        return ()
    return range(1 if bounds.lower <= 2 else int(bounds.lower), int(min(bounds.upper, 2**31)) + 1)


def _decomposed(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """In terms of a few basic operations, except for those that have a rule of their own."""
    table = torch.export.default_decompositions()
    for operation in list(table):
        if name_of(operation) in _KEPT_WHOLE:
            del table[operation]
    return program.run_decompositions(table)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """A failed export prints its graph and logs its traceback."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
