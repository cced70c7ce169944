"""Linear and RBF support vector machines, one against one, as scikit-learn's `SVC` fits them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.learner import Cost, Model, Problem, Rows
from jaxsec.core.mapping import map_points
from jaxsec.core.numerics import PyTree, concatenate
from jaxsec.core.solve import SolveInfo, direct_info, worst
from jaxsec.core.status import Status
from jaxsec.errors import InputError
from jaxsec.models.convex.checks import positive
from jaxsec.models.convex.gram import DualGram, PrimalGram, System
from jaxsec.models.convex.margin import Duel, Separator, separate, solve_margin, with_intercept

MAX_CLASSES = 50
MAX_KERNEL_ROWS = 15_000
"""The most training rows whose kernel matrix is held: 1.8 GB in float64."""
MAX_CURVATURE_ENTRIES = 20_000_000
_TRACKING_DAMPING = 0.01  # steadies the gradient while rows join and leave the margin
_HINGE_WIDTH = 0.1  # the hinge's step is rounded by this much, so that influence has a slope


class _Cache(NamedTuple):
    members: jax.Array  # [pairs, pair_rows]: each pair's clean rows first, then unused ones
    gram: jax.Array | None  # [pairs, pair_rows, pair_rows], in the dual space
    overflow: jax.Array


class _Expansion(NamedTuple):
    """`Σ coefficients·k(row, ·) + intercept` for every pair; under a linear kernel, weights."""

    terms: PyTree
    intercept: jax.Array


class _Adjoint(NamedTuple):
    fitted: _Expansion
    sensitivity: _Expansion  # how the validation loss answers a unit pull at a point
    added_multipliers: jax.Array  # [pairs, slots]


def _sides(classes: int, dtype: jax.typing.DTypeLike) -> tuple[jax.Array, jax.Array]:
    """Indicators `[pairs, classes]` of each pair's negative and of its positive class."""
    first, second = np.triu_indices(classes, 1)
    identity = np.eye(classes)
    return jnp.asarray(identity[first], dtype), jnp.asarray(identity[second], dtype)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SVM:
    """One separator for each pair of classes; a positive score favours the later class.

    `gamma` is None for the linear kernel. `pair_rows` bounds the clean rows in any two classes,
    and lets each pair's problem be that small; None means all the rows.
    """

    C: float
    gamma: float | None
    pair_rows: int | None = dataclasses.field(default=None, metadata={"static": True})

    def prepare(self, train: Rows) -> _Cache:
        rows = min(self.pair_rows or len(train.x), len(train.x))
        negative, positive = _sides(train.y.shape[1], train.y.dtype)
        belongs = (negative + positive)[:, jnp.argmax(train.y, axis=1)] > 0
        members = jnp.arange(rows)[None] if len(belongs) == 1 else jnp.argsort(~belongs)[:, :rows]
        gram = None
        if self._is_dual(rows, train.x.shape[1]):
            gram = jax.lax.map(lambda own: self._kernel(train.x[own], train.x[own]), members)
        return _Cache(members, gram, jnp.max(belongs.sum(axis=1)) > rows)

    def features(self, problem: Problem, x: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        return x, None if self.gamma is None else self._kernel(x, problem.train.x)

    def init(self, problem: Problem, added: Rows) -> Separator:
        pairs, rows = problem.cache.members.shape
        zeros = jnp.zeros((pairs, rows + len(added.x)), added.x.dtype)
        return Separator(zeros, zeros[:, 0], zeros > 0)

    def fit(self, start: Model, *, exact: bool) -> tuple[Separator, SolveInfo]:
        params, info = self._each_pair(
            start, lambda duel, start: separate(duel, start, exact=exact), start.params
        )
        info = worst(info)
        overflow = start.problem.cache.overflow
        return params, info._replace(status=jnp.where(overflow, Status.OVERFLOW, info.status))

    def scores(self, model: Model, features: tuple[jax.Array, jax.Array | None]) -> jax.Array:
        return self._evaluate(self._fitted(model), *features)

    def predict(self, scores: jax.Array, classes: int) -> jax.Array:
        negative, positive = _sides(classes, scores.dtype)
        return jnp.argmax((scores < 0) @ negative + (scores >= 0) @ positive, axis=1)

    def loss(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        negative, positive = _sides(y.shape[1], y.dtype)
        hinges = y @ positive.T * jax.nn.relu(1 - scores) + y @ negative.T * jax.nn.relu(1 + scores)
        return jnp.sum(hinges, axis=1)

    def margins(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        negative, positive = _sides(y.shape[1], y.dtype)
        return (y @ positive.T * scores) @ negative - (y @ negative.T * scores) @ positive

    def init_adjoint(self, model: Model) -> None:
        return None  # the margin system is solved directly, so there is nothing to carry

    def adjoint(
        self, model: Model, slope: jax.Array, start: PyTree, *, exact: bool
    ) -> tuple[_Adjoint, SolveInfo]:
        problem = model.problem
        x, to_train = problem.validation_features
        pull = self._expand([(x, slope.T)], jnp.zeros_like(slope[0]))
        at_train = (
            self._evaluate(pull, problem.train.x).T if to_train is None else slope.T @ to_train
        )
        at_rows = self._by_pair(problem, at_train, self._evaluate(pull, model.added.x).T)

        def solve_pair(duel: Duel, pair: PyTree) -> tuple[jax.Array, jax.Array]:
            free, values, total = pair
            share = 0.0 if exact else _TRACKING_DAMPING
            damping = jnp.maximum(duel.least_softness(), share * duel.kernel_scale())
            return solve_margin(duel, free, damping, -values, -total)

        multipliers, intercept = self._each_pair(
            model, solve_pair, (model.params.free, at_rows, slope.sum(axis=0))
        )
        sensitivity = self._expand([*self._terms(model, multipliers), (x, slope.T)], intercept)
        added = multipliers[:, -len(model.added.x) :]
        return _Adjoint(self._fitted(model), sensitivity, added), direct_info(multipliers)

    def influence(self, model: Model, adjoint: _Adjoint, rows: Rows) -> jax.Array:
        scores = self._evaluate(adjoint.fitted, rows.x)
        pull = self._pull(scores, rows.y, lambda gap: self.C * jax.nn.sigmoid(gap / _HINGE_WIDTH))
        return jnp.sum(rows.weight[:, None] * pull * self._evaluate(adjoint.sensitivity, rows.x))

    def implicit(self, model: Model, adjoint: _Adjoint, added: Rows) -> jax.Array:
        # A moved row pulls at a new place; if it is on the margin, it also drags the margin along.
        pull = model.params.coefficients[:, -len(added.x) :].T
        return jnp.sum(
            pull * self._evaluate(adjoint.sensitivity, added.x)
            + adjoint.added_multipliers.T * self._evaluate(adjoint.fitted, added.x)
        )

    def curvature(self, model: Model) -> tuple[System, jax.Array, jax.Array]:
        pairs, rows = model.params.free.shape
        if self._curvature_entries(pairs, rows, model.added.x.shape[1]) > MAX_CURVATURE_ENTRIES:
            raise InputError(
                f"The curvature-corrected estimator would hold over {MAX_CURVATURE_ENTRIES:,} "
                "numbers for this SVM; use influence."
            )

        def factorize_pair(duel: Duel, free: jax.Array) -> tuple[System, jax.Array, jax.Array]:
            damping = jnp.maximum(duel.least_softness(), 1e-4 * duel.kernel_scale())
            system = duel.gram.system(free, damping, reused=True)
            return system, system.solve(jnp.ones_like(duel.bound)), duel.kernel_scale()

        return self._each_pair(model, factorize_pair, model.params.free)

    def respond(self, model: Model, curvature: PyTree, x: jax.Array, y: jax.Array) -> jax.Array:
        problem, row = model.problem, x[None]
        pairs = len(model.params.free)
        to_train, to_added = (
            jnp.tile(self._kernel(row, rows.x), (pairs, 1)) for rows in (problem.train, model.added)
        )
        similarity = self._by_pair(problem, to_train, to_added)

        def resist(pair: PyTree, similarity: jax.Array) -> tuple[jax.Array, jax.Array]:
            system, unit, scale = pair
            return with_intercept(system.solve(similarity), unit, jnp.ones_like(scale), scale)

        # The margin vectors undo part of the new row's pull; `leverage` is what is left of it.
        undone, offset = jax.vmap(resist)(curvature, similarity)
        leverage = self._kernel(row, row)[0] - jnp.sum(undone * similarity, axis=1) - offset
        leverage = jnp.maximum(leverage, 1e-6 / self.C)
        scores = jnp.sum(model.params.coefficients * similarity, axis=1) + model.params.intercept
        pull = self._pull(scores[None], y[None], lambda gap: jnp.clip(gap / leverage, 0, self.C))
        terms = [*self._terms(model, -undone), (row, jnp.ones((pairs, 1), x.dtype))]
        return pull * self._evaluate(self._expand(terms, -offset), *problem.validation_features)

    def reach(self, features: int) -> float:
        return math.inf if self.gamma is None else 3 / (self.gamma * features) ** 0.5

    def sized_for(self, x: np.ndarray, labels: np.ndarray) -> Self:
        counts = np.sort(np.bincount(labels))
        rows = int(counts[-2:].sum())
        if len(counts) > MAX_CLASSES:
            raise InputError(
                f"There are {len(counts)} classes and an SVM takes {MAX_CLASSES}; "
                "use logistic or ridge."
            )
        entries = max(math.comb(len(counts), 2) * rows**2 / 2, len(x) ** 2)
        if self._is_dual(rows, x.shape[1]) and entries > MAX_KERNEL_ROWS**2:
            raise InputError(
                f"This SVM's kernel matrices would be as large as one of {math.sqrt(entries):,.0f} "
                f"rows, and the limit is {MAX_KERNEL_ROWS:,}; use fewer training rows."
            )
        return dataclasses.replace(self, pair_rows=rows)

    def cost(self, rows: int, features: int, classes: int, validation_rows: int) -> Cost:
        pairs, pair_rows = math.comb(classes, 2), self.pair_rows or rows
        if self._is_dual(pair_rows, features):
            step = 30.0 * pair_rows**2 + (pair_rows / 4) ** 3
        else:
            step = pair_rows * (features**2 + 30.0 * features + 300)
        scored = rows + validation_rows
        row = features * pairs if self.gamma is None else scored * (features + pairs + 40)
        entries = self._curvature_entries(pairs, pair_rows, features)
        response = 4 * entries + 2 * scored * (features + 40) * pairs
        if self.gamma is not None:
            response += 2 * validation_rows * rows * pairs
        return Cost(
            refit=16 * pairs * (step + 1e6)
            + (0 if self.gamma is None else 10 * rows * validation_rows),
            influence=4.0 * row,
            response=response if entries < MAX_CURVATURE_ENTRIES / 2 else math.inf,
            float32_is_sound=False,
        )

    def describe(self) -> dict[str, str | float]:
        if self.gamma is None:
            return {"name": "linear-svm", "C": float(self.C)}
        return {"name": "rbf-svm", "C": float(self.C), "gamma": float(self.gamma)}

    def _is_dual(self, rows: int, features: int) -> bool:
        # The dual system holds only the margin vectors, usually well under half of the rows.
        return self.gamma is not None or rows <= 2 * features

    def _curvature_entries(self, pairs: int, rows: int, features: int) -> int:
        return pairs * rows * (rows if self._is_dual(rows, features) else features)

    def _kernel(self, a: jax.Array, b: jax.Array) -> jax.Array:
        products = a @ b.T
        if self.gamma is None:
            return products
        distances = jnp.sum(a**2, axis=1)[:, None] + jnp.sum(b**2, axis=1) - 2 * products
        return jnp.exp(-self.gamma * distances)

    def _pull(
        self, scores: jax.Array, y: jax.Array, multiplier: Callable[[jax.Array], jax.Array]
    ) -> jax.Array:
        """New rows' signed multipliers in each pair, from how far they fall short of the margin."""
        negative, positive = _sides(y.shape[1], y.dtype)
        return y @ positive.T * multiplier(1 - scores) - y @ negative.T * multiplier(1 + scores)

    def _by_pair(self, problem: Problem, clean: jax.Array, added: jax.Array) -> jax.Array:
        """Values `[pairs, rows]` at all clean and added rows, laid out as each pair's own rows."""
        if len(clean) > 1:
            clean = jnp.take_along_axis(clean, problem.cache.members, axis=1)
        return jnp.concatenate([clean, added], axis=1)

    def _terms(self, model: Model, coefficients: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        """The inverse of `_by_pair`, as the terms of an expansion."""
        train, members = model.problem.train, model.problem.cache.members
        clean, added = jnp.split(coefficients, [members.shape[1]], axis=1)
        if len(clean) > 1:
            zeros = jnp.zeros((len(clean), len(train.x)), clean.dtype)
            clean = jnp.put_along_axis(zeros, members, clean, axis=1, inplace=False)
        return [(train.x, clean), (model.added.x, added)]

    def _expand(self, terms: list[tuple[jax.Array, jax.Array]], intercept: jax.Array) -> _Expansion:
        if self.gamma is None:
            return _Expansion(sum(coefficients @ x for x, coefficients in terms), intercept)
        return _Expansion(terms, intercept)

    def _fitted(self, model: Model) -> _Expansion:
        return self._expand(self._terms(model, model.params.coefficients), model.params.intercept)

    def _evaluate(
        self, expansion: _Expansion, x: jax.Array, to_train: jax.Array | None = None
    ) -> jax.Array:
        """`[rows, pairs]`. `to_train` is the kernel to the first term's rows, if it is known."""
        if self.gamma is None:
            return x @ expansion.terms.T + expansion.intercept
        kernels = [self._kernel(x, rows) for rows, _ in expansion.terms]
        kernels[0] = kernels[0] if to_train is None else to_train
        return expansion.intercept + sum(
            kernel @ term[1].T for kernel, term in zip(kernels, expansion.terms, strict=True)
        )

    def _each_pair(
        self, model: Model, function: Callable[[Duel, PyTree], PyTree], extras: PyTree
    ) -> PyTree:
        """Map `function(duel, extra)` over the pairs of classes."""
        train, added, cache = model.problem.train, model.added, model.problem.cache
        negative, positive = _sides(train.y.shape[1], train.y.dtype)
        sign, bound = (
            self._by_pair(model.problem, *values)
            for values in zip(
                *(self._roles(rows, positive - negative) for rows in (train, added)), strict=True
            )
        )
        cross, among_added = self._kernel(added.x, train.x), self._kernel(added.x, added.x)
        several = len(sign) > 1

        def one_pair(_: None, pair: PyTree) -> PyTree:
            members, clean, sign, bound, extra = pair
            own = members if several else slice(None)
            if clean is None:
                return function(
                    Duel(PrimalGram(concatenate(train.x[own], added.x)), sign, bound), extra
                )
            return function(Duel(DualGram(clean, cross[:, own], among_added), sign, bound), extra)

        pairs = cache.members, cache.gram, sign, bound, extras
        return map_points(one_pair, chunk_size=1)(None, pairs)

    def _roles(self, rows: Rows, sides: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each row's sign and bound in each pair. A soft label counts as its likeliest class."""
        side = sides[:, jnp.argmax(rows.y, axis=1)]
        return jnp.where(side < 0, side, 1), jnp.abs(side) * self.C * rows.weight


def linear_svm(C: float = 1.0) -> SVM:
    """scikit-learn's `SVC(kernel="linear", C=C)`, one class against another.

    Args:
      C: each pair minimises `C · Σ hinge loss + ‖weights‖² / 2` (Cortes and Vapnik 1995).
    """
    return SVM(positive("C", C), None)


def rbf_svm(C: float = 1.0, gamma: float = 0.01) -> SVM:
    """scikit-learn's `SVC(kernel="rbf", C=C, gamma=gamma)`.

    Args:
      C: as in `linear_svm`.
      gamma: the kernel is `exp(−gamma · ‖a − b‖²)`.
    """
    return SVM(positive("C", C), positive("gamma", gamma))
