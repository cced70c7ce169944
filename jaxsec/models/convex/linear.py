"""Logistic and ridge classifiers with scikit-learn's objectives."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.learner import Cost, Model, Problem, Rows
from jaxsec.core.numerics import add_scaled, concatenate, epsilon, take, zeros_like
from jaxsec.core.solve import SolveInfo, direct_info, solve
from jaxsec.errors import InputError
from jaxsec.models.convex.checks import positive
from jaxsec.models.convex.factors import solve_small
from jaxsec.models.convex.hessian import Affine, Hessian, dual_hessian, primal_hessian
from jaxsec.models.convex.smooth import Smooth, cross_entropy

MAX_DENSE_SIZE = 4096
"""The widest Hessian that is ever factorised whole."""
MAX_FACTOR_ENTRIES = 400_000_000
"""The most numbers that a preconditioner may hold: 3.2 GB in float64."""
_MANY_FACTOR_ENTRIES = 100_000_000  # past this, the outputs share one factor
_SETTLE_STEPS = 200
_CHEAP_FACTOR = 4e7  # multiply-adds below which a fresh factor beats conjugate gradients


class _Cache(NamedTuple):
    gram: jax.Array | None  # the clean rows' inner products, when the dual space is smaller
    preconditioner: Hessian | None  # a factor for each output, when the whole is too dear
    start: Affine


class _Shape(NamedTuple):
    """The sizes that decide how the Hessian is solved."""

    rows: int
    features: int
    outputs: int
    block: int  # how many outputs share curvature: all of a softmax's, else one

    @property
    def dual(self) -> bool:
        return self.rows < self.features

    @property
    def dense_size(self) -> int:
        return self.block * min(self.rows, self.features + 1)

    @property
    def factor_cost(self) -> float:
        return self.dense_size**3 / 3 + (0 if self.dual else self.rows * self.dense_size**2)

    @property
    def direct(self) -> bool:
        return self.factor_cost < _CHEAP_FACTOR or self.dense_size <= 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Linear(Smooth):
    """`Σ loss + strength/2·‖weights‖²`. Two classes share one output, as in scikit-learn."""

    strength: float
    kind: Literal["logistic", "ridge"] = dataclasses.field(metadata={"static": True})

    def apply(self, params: Affine, x: jax.Array) -> jax.Array:
        return x @ params.weights.T + params.intercept

    def loss(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        if self.kind == "logistic":
            return cross_entropy(scores, y)
        target = 2 * y[:, -scores.shape[1] :] - 1
        return jnp.sum((scores - target) ** 2, axis=1) / 2

    def penalty(self, params: Affine) -> jax.Array:
        total = self.strength / 2 * jnp.sum(params.weights**2)
        if self.kind == "logistic" and len(params.intercept) > 1:
            total += jnp.sum(params.intercept) ** 2 / 2  # pins a sum that no prediction sees
        return total

    def influence(self, model: Model, adjoint: Affine, rows: Rows) -> jax.Array:
        parts = model.params, adjoint
        # A softmax sees only differences from the first class, which makes the product narrower.
        spared = int(self._shape_of(model).block > 1)
        if spared:
            parts = jax.tree.map(lambda leaf: leaf[1:] - leaf[0], parts)
        both = jnp.split(self.apply(concatenate(*parts), rows.x), 2, axis=1)
        scores, tangent = (jnp.pad(part, ((0, 0), (spared, 0))) for part in both)
        return -jnp.sum(rows.weight[:, None] * self._slope(scores, rows.y) * tangent)

    def prepare(self, train: Rows) -> _Cache:
        shape = self._shape(len(train.x), train.x.shape[1], train.y.shape[1])
        zeros = functools.partial(jnp.zeros, dtype=train.x.dtype)
        start = Affine(zeros((shape.outputs, shape.features)), zeros(shape.outputs))
        cache = _Cache(train.x @ train.x.T if shape.dual else None, None, start)
        if shape.direct:
            return cache
        if self.kind == "ridge":
            return self._precondition(train, cache)

        # The curvature at the clean solution serves every later fit; that at zero finds it.
        rough = self._precondition(train, cache, shared=True)
        model = Model(Problem(self, train, rough, train, None), train.empty(1), start)
        cache = cache._replace(start=self.fit(model, exact=False)[0])
        many = shape.dense_size**2 / shape.block > _MANY_FACTOR_ENTRIES
        return self._precondition(train, cache, shared=many)

    def init(self, problem: Problem, added: Rows) -> Affine:
        return problem.cache.start

    def solve_hessian(
        self, model: Model, b: Affine, start: Affine | None, rtol: float, *, exact: bool
    ) -> tuple[Affine, SolveInfo]:
        train, factors = model.problem.train, model.problem.cache.preconditioner
        if factors is None:
            hessian, blocks = self._hessian(model, reused=False), (train.x, model.added.x)
            solution = _solve_each(hessian, b, blocks, self._shape_of(model).block)
            return solution, direct_info(solution)

        def precondition(residual: Affine) -> Affine:
            if self._shape_of(model).block == 1:
                return _solve_each(factors, residual, (train.x,), 1)
            # The softmax has no curvature along the sum of its outputs, and the sum stays zero.
            return _centered(_solve_each(factors, _centered(residual), (train.x,), 1))

        return solve(
            self._hessian_product(model),
            b,
            rtol=rtol,
            max_steps=1000 if exact else 20,
            start=start,
            precondition=precondition,
        )

    def curvature(self, model: Model) -> Hessian:
        size = self._shape_of(model).dense_size
        if size > MAX_DENSE_SIZE:
            raise InputError(
                f"The curvature-corrected estimator would factorise a {size}-wide matrix, and "
                f"its limit is {MAX_DENSE_SIZE}; use influence."
            )
        return self._hessian(model, reused=True)

    def respond(self, model: Model, curvature: Hessian, x: jax.Array, y: jax.Array) -> jax.Array:
        shape, blocks = self._shape_of(model), (model.problem.train.x, model.added.x)
        # For each output of a block, how the parameters yield to a unit pull on this row's score.
        yields = jax.vmap(lambda unit: curvature.solve(Affine(jnp.outer(unit, x), unit), blocks))(
            jnp.eye(shape.block, dtype=x.dtype)
        )
        leverage = jnp.sum(yields.weights * x, axis=-1) + yields.intercept
        pull = self._settle(self.apply(model.params, x[None]), y[None], leverage)
        change = jax.tree.map(
            lambda leaf: -jnp.tensordot(pull, leaf, 1).reshape(shape.outputs, *leaf.shape[2:]),
            yields,
        )
        if self.kind == "logistic" and shape.outputs == 1:
            # The new row resists the correction too: a rank-one update of the Hessian.
            shift = self._bend(model, curvature, change, pull[0, 0] ** 2 * leverage[0, 0])
            p = pull[0, 0] + y[1]
            stiffness = p * (1 - p)
            resisted = (
                stiffness * self.apply(shift, x[None])[0, 0] / (1 + stiffness * leverage[0, 0])
            )
            change = add_scaled(add_scaled(change, 1, shift), -resisted, take(yields, 0))
        return self.apply(change, model.problem.validation.x)

    def sized_for(self, x: np.ndarray, labels: np.ndarray) -> Self:
        shape = self._shape(len(x), x.shape[1], int(labels.max()) + 1)
        if shape.dense_size**2 / shape.block > MAX_FACTOR_ENTRIES:
            raise InputError(
                f"{len(x)} rows of {x.shape[1]} features need a factor of over "
                f"{MAX_FACTOR_ENTRIES:,} numbers; use fewer features or fewer rows."
            )
        return self

    def cost(self, rows: int, features: int, classes: int, validation_rows: int) -> Cost:
        shape = self._shape(rows, features, classes)
        row = features * shape.outputs
        sweep = rows * features * (shape.outputs + 4)  # narrow products wait on memory
        newton_steps = 4 if self.kind == "logistic" else 2
        step = shape.factor_cost + 4 * sweep if shape.direct else 24 * sweep
        factor = shape.block * (shape.dense_size**2 + 2 * shape.dual * rows * row)
        response = 2 * (factor + validation_rows * (row + 40 * shape.outputs))
        if shape.block > 1:
            response += 300_000  # settling a softmax's pull takes dozens of small solves
        return Cost(
            refit=newton_steps * step,
            influence=8.0 * row,
            response=response if shape.dense_size <= MAX_DENSE_SIZE else math.inf,
        )

    def describe(self) -> dict[str, str | float]:
        if self.kind == "logistic":
            return {"name": "logistic", "C": 1 / float(self.strength)}
        return {"name": "ridge", "alpha": float(self.strength)}

    def _shape(self, rows: int, features: int, classes: int) -> _Shape:
        outputs = 1 if classes == 2 else classes
        return _Shape(rows, features, outputs, outputs if self.kind == "logistic" else 1)

    def _shape_of(self, model: Model) -> _Shape:
        train = model.problem.train
        return self._shape(len(train.x), train.x.shape[1], train.y.shape[1])

    def _root(self, scores: jax.Array, weight: jax.Array) -> jax.Array:
        """`R[rows, block, block]`, where `RRᵀ` is each row's curvature in its scores."""
        scale = jnp.sqrt(weight)[:, None, None]
        if self.kind == "ridge":
            return scale
        if scores.shape[1] == 1:
            return scale / (2 * jnp.cosh(scores[:, None] / 2))
        p = jax.nn.softmax(scores)
        identity = jnp.eye(p.shape[1], dtype=p.dtype)
        return scale * (identity - p[:, :, None]) * jnp.sqrt(p)[:, None]

    def _factor(
        self, x: jax.Array, gram: jax.Array | None, root: jax.Array, *, reused: bool
    ) -> Hessian:
        strength = jnp.asarray(self.strength, x.dtype)
        if gram is None:
            return primal_hessian(x, root, strength, reused=reused)
        return dual_hessian(gram, root, strength, reused=reused)

    def _hessian(self, model: Model, *, reused: bool) -> Hessian:
        train, added, gram = model.problem.train, model.added, model.problem.cache.gram
        if gram is not None:
            cross = added.x @ train.x.T
            gram = jnp.block([[gram, cross.T], [cross, added.x @ added.x.T]])
        scores = jnp.concatenate([self.apply(model.params, rows.x) for rows in (train, added)])
        rows = concatenate(train, added)
        return self._factor(rows.x, gram, self._root(scores, rows.weight), reused=reused)

    def _hessian_product(self, model: Model) -> functools.partial[Affine]:
        blocks = model.problem.train, model.added
        scores = [self.apply(model.params, rows.x) for rows in blocks]
        return functools.partial(self._multiply, blocks, scores)

    def _multiply(self, blocks: tuple[Rows, Rows], scores: list[jax.Array], v: Affine) -> Affine:
        # Written out, because autodiff would transpose the whole data matrix for each product.
        weights, intercept = jax.grad(self.penalty)(v)
        for rows, at in zip(blocks, scores, strict=True):
            slope = functools.partial(self._slope, y=rows.y)
            pull = rows.weight[:, None] * jax.jvp(slope, (at,), (self.apply(v, rows.x),))[1]
            weights, intercept = weights + pull.T @ rows.x, intercept + pull.sum(axis=0)
        return Affine(weights, intercept)

    def _precondition(self, train: Rows, cache: _Cache, *, shared: bool = False) -> _Cache:
        """Factorise each output's own block of the clean Hessian at `cache.start`."""
        root = self._root(self.apply(cache.start, train.x), train.weight)
        curvature = jnp.sum(root**2, axis=-1).T
        diagonal = jnp.sqrt(curvature.mean(axis=0, keepdims=True) if shared else curvature)
        factors = jax.lax.map(
            lambda root: self._factor(train.x, cache.gram, root[:, None, None], reused=True),
            diagonal,
        )
        return cache._replace(preconditioner=factors)

    def _slope(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        """The loss's gradient in the scores. Written out, it traces several times faster."""
        y = y[:, -scores.shape[1] :]
        if self.kind == "ridge":
            return scores - (2 * y - 1)
        return (jax.lax.logistic(scores) if scores.shape[1] == 1 else jax.nn.softmax(scores)) - y

    def _bend(self, model: Model, curvature: Hessian, change: Affine, energy: jax.Array) -> Affine:
        """One more Newton step, for what a quadratic model of two-class log loss missed.

        `energy` is `changeᵀ H change`. The step is scaled by how much stiffer the other rows turned
        out to be along `change`; unscaled, it overshoots on separable data.
        """
        gradient, excess = zeros_like(change), jnp.zeros_like(energy)
        blocks = model.problem.train, model.added
        for rows in blocks:
            scores, moved = self.apply(model.params, rows.x), self.apply(change, rows.x)
            p = jax.lax.logistic(scores)
            missed = rows.weight[:, None] * (
                jax.lax.logistic(scores + moved) - p - p * (1 - p) * moved
            )
            gradient = add_scaled(gradient, 1, Affine(missed.T @ rows.x, missed.sum(axis=0)))
            excess += jnp.sum(missed * moved)
        stiffening = jnp.maximum(1 + excess / (energy + epsilon(energy)), 0.5)
        step = curvature.solve(gradient, tuple(rows.x for rows in blocks))
        return jax.tree.map(lambda leaf: -leaf / stiffening, step)

    def _settle(self, scores: jax.Array, y: jax.Array, leverage: jax.Array) -> jax.Array:
        """Solve `pull = slope(scores − pull @ leverage)`: a row's slope once it has had its way."""
        if self.kind == "ridge":
            return self._slope(scores, y).T / (1 + leverage)

        def newton(pull: jax.Array, scores: jax.Array, y: jax.Array, q: jax.Array) -> jax.Array:
            moved = scores - pull @ q
            root = self._root(moved, jnp.ones(1, q.dtype))[0]
            jacobian = jax.lax.stop_gradient(jnp.eye(len(q), dtype=q.dtype) + root @ root.T @ q)
            return solve_small(jacobian, (self._slope(moved, y) - pull)[0])[None]

        f, label, q = jax.lax.stop_gradient((scores, y, leverage))
        tolerance = epsilon(q) ** (1 / 3)

        def damped(loop: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            pull, _, steps = loop
            step = newton(pull, f, label, q)
            # The log loss's curvature changes by at most a factor of e per unit of score, so a
            # step of this length always descends and no line search is needed.
            reach = min(len(q), 2) * jnp.max(jnp.abs(step @ q)) + tolerance**2
            return pull + step * jnp.log1p(reach) / reach, reach, steps + 1

        first: tuple[jax.Array, ...] = jnp.zeros_like(f), jnp.ones((), q.dtype), jnp.int32(0)
        pull, *_ = jax.lax.while_loop(
            lambda loop: (loop[1] > tolerance) & (loop[2] < _SETTLE_STEPS), damped, first
        )
        # One more step, at the root, carries the implicit derivative.
        return pull + newton(pull, scores, y, leverage)


def _centered(params: Affine) -> Affine:
    return jax.tree.map(lambda leaf: leaf - leaf.mean(axis=0), params)


def _solve_each(hessian: Hessian, b: Affine, blocks: tuple[jax.Array, ...], block: int) -> Affine:
    """Solve each block of outputs, with its own factor if `hessian` holds one for each."""
    groups = jax.tree.map(lambda leaf: leaf.reshape(-1, block, *leaf.shape[1:]), b)
    stacked = hessian.factor[0].ndim == 3
    if stacked and len(hessian.factor[0]) == 1:
        hessian, stacked = jax.tree.map(lambda leaf: leaf[0], hessian), False
    solved = jax.vmap(lambda h, b: h.solve(b, blocks), (0 if stacked else None, 0))(hessian, groups)
    return jax.tree.map(lambda leaf, like: leaf.reshape(like.shape), solved, b)


def logistic(C: float = 1.0) -> Linear:
    """scikit-learn's `LogisticRegression(C=C)`: multinomial for three classes or more.

    Args:
      C: it minimises `Σ log loss + ‖weights‖² / 2C`. The intercept has no penalty.
    """
    return Linear(1 / positive("C", C), "logistic")


def ridge(alpha: float = 1.0) -> Linear:
    """scikit-learn's `RidgeClassifier(alpha=alpha)`: least squares on targets of ±1.

    Args:
      alpha: it minimises `Σ (score − target)² + alpha · ‖weights‖²`.
    """
    return Linear(positive("alpha", alpha), "ridge")
