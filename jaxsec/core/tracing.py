"""Reads a traced function: what it costs, and the values that lead to its result."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxpr_as_fun, jaxprs_in_params

from jaxsec.core.cpu.rewriting import rewritten

_FREE = {"reshape", "transpose", "broadcast_in_dim", "squeeze", "slice", "pad", "concatenate"}
_FREE |= {"stop_gradient", "convert_element_type", "copy", "rev", "iota"}


def count_operations(program: Jaxpr) -> float:
    """Two for each multiply-add of a product, and one for each value that anything else handles."""
    return sum(map(_operations, program.eqns))


def _operations(equation: JaxprEqn) -> float:
    name, options = equation.primitive.name, equation.params
    if inner := list(map(count_operations, jaxprs_in_params(options))):
        return max(inner) if name == "cond" else sum(inner) * options.get("length", 1)
    inputs, outputs = ([shape_of(v) for v in side] for side in (equation.invars, equation.outvars))
    results = sum(map(math.prod, outputs))
    if name == "dot_general":
        return 2 * results * math.prod(inputs[0][i] for i in options["dimension_numbers"][0][0])
    if name == "conv_general_dilated":
        filters = inputs[1][options["dimension_numbers"].rhs_spec[0]]
        return 2 * results * math.prod(inputs[1]) / filters / math.prod(options["lhs_dilation"])
    if name.startswith("reduce_window"):
        return results * math.prod(options["window_dimensions"])
    if name.startswith("reduce_"):
        return sum(map(math.prod, inputs))
    return 0 if name in _FREE else results


def shape_of(variable: Any) -> tuple[int, ...]:
    return getattr(variable.aval, "shape", ())


class Trace:
    """`function` traced on `arguments`, with nested `jit`s opened. Arguments may be abstract."""

    def __init__(self, function: Callable[..., Any], *arguments: Any):
        opened = rewritten(function, lambda name, inputs, options: None)
        self._traced, shapes = jax.make_jaxpr(opened, return_shape=True)(*arguments)
        self._arguments, self.program = arguments, self._traced.jaxpr
        self._makers = {out: step for step in self.program.eqns for out in step.outvars}
        self.results = jax.tree.unflatten(jax.tree.structure(shapes), self.program.outvars)

    def maker(self, variable: Any) -> JaxprEqn | None:
        """The step that computes `variable`; None for an argument or a constant."""
        return self._makers.get(variable) if isinstance(variable, Var) else None

    def evaluate(self, variables: Any) -> Any:
        """The values of any pytree of the trace's variables."""
        leaves, structure = jax.tree.flatten(variables)
        debug_info = self.program.debug_info._replace(result_paths=("",) * len(leaves))
        program = self.program.replace(outvars=leaves, debug_info=debug_info)
        run = jaxpr_as_fun(ClosedJaxpr(program, self._traced.consts))
        return jax.tree.unflatten(structure, run(*jax.tree.leaves(self._arguments)))


def with_embedding(
    function: Callable[[jax.Array], tuple[jax.Array, Any]], x: jax.Array, has_head: bool
) -> tuple[jax.Array, Any, jax.Array]:
    """The two results of `function(x)`, and the input of its last dense layer.

    That layer is the last product of something that depends on `x` with something that does not.
    Without one, or without `has_head`, the first result takes the place of its input.
    """
    trace = Trace(function, x)
    from_x, (embedding, _) = set(trace.program.invars), trace.results
    for step in trace.program.eqns:
        if varying := [v for v in step.invars if isinstance(v, Var) and v in from_x]:
            from_x.update(step.outvars)
            if has_head and step.primitive.name == "dot_general" and len(varying) == 1:
                embedding = varying[0]
    return trace.evaluate((*trace.results, embedding))
