"""A round of the point-by-point search on a network."""

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxsec.core.learner import Rows
from jaxsec.core.numerics import PyTree, concatenate, take
from jaxsec.core.status import Status
from jaxsec.core.trainee import Trainee
from jaxsec.kernels.poisoning.constraints import Constraints
from jaxsec.kernels.poisoning.gauss_newton import damped_influence, mean_loss
from jaxsec.kernels.poisoning.points import Points, initial_points
from jaxsec.kernels.poisoning.poison import Poison, flip_targets
from jaxsec.kernels.poisoning.rounds import RoundInfo, RoundSettings, climb_and_keep
from jaxsec.kernels.poisoning.settings import Kind

_NUMERIC_POINTS = 32
# A slot of this weight has its turn in every epoch and teaches nothing. Filling it then changes
# no other row's batch, whose effect would swamp that of one row.
_FAINT = 1e-12


def run_network_round(
    key: jax.Array,
    trainee: Trainee,
    train: Rows,
    validation: Rows,
    constraints: Constraints,
    poison: Poison,
    settings: RoundSettings,
    sample: int,
    mesh: Mesh | None = None,
) -> tuple[Poison, RoundInfo, jax.Array]:
    """`run_round` with `damped_influence` on `sample` rows. It also returns the damping."""
    train_key, sample_key, points_key = jax.random.split(key, 3)
    spare = train.empty(1)
    added = concatenate(poison.rows, spare._replace(weight=spare.weight + _FAINT))
    trained, fitted = trainee.train(train_key, train, added)
    rows = concatenate(train, poison.rows)
    delta, solved = damped_influence(sample_key, trained, rows, validation, sample=sample)
    if train.y.shape[1] > 1:
        starts = initial_points(points_key, train, *constraints[:2], settings.points)
    else:
        sides = jnp.zeros(_NUMERIC_POINTS * settings.points.draws, jnp.int32)
        (x, y, _), origin = flip_targets(points_key, train, constraints, sides)
        starts = take(Points(x, y, origin, sides + Kind.OTHER_LABEL), slice(settings.points.cap))

    def measure(shared: PyTree, point: Points) -> tuple[jax.Array, jax.Array]:
        key, trainee, train, added, validation, before = shared
        retrained, info = trainee.train(key, train, added.with_row(-1, point.x, point.y))
        return mean_loss(retrained, validation) - before, training_status(info.status)

    shared = train_key, trainee, train, added, validation, mean_loss(trained, validation)
    poison, info = climb_and_keep(
        starts, train, constraints, poison, delta, measure, shared, settings, mesh=mesh
    )
    info = info._replace(fit_status=training_status(fitted.status), estimator_status=solved.status)
    return poison, info, solved.damping


def training_status(status: jax.Array) -> jax.Array:
    """Minibatch training has done its job if it took all its steps."""
    return jnp.where(status == Status.STEP_LIMIT, Status.CONVERGED, status)
