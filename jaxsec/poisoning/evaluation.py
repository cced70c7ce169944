"""The whole poisoning evaluation, driven from the host."""

import jax
from jax.sharding import Mesh

from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Learner
from jaxsec.core.mapping import device_mesh
from jaxsec.core.network import Network
from jaxsec.core.trainee import Trainee
from jaxsec.poisoning import convex, networks, summary
from jaxsec.poisoning.config import Config
from jaxsec.poisoning.inputs import constraints_of
from jaxsec.report.report import Report
from jaxsec.runtime.runner import Progress, running


def evaluate(
    key: jax.Array,
    model: Learner | Trainee | Network,
    data: Dataset,
    config: Config = Config(),  # noqa: B008 (frozen)
    *,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> Report:
    """Measure how far a few crafted training rows can lower a model's test accuracy.

    Flipped labels, point-by-point search and joint refinement are run side by side. Every choice
    is made on validation rows, and every figure comes from retraining on the exported poison.

    Args:
      key: the source of all randomness.
      model: a learner or a network from `jaxsec.models`. Wrap a network in a `Trainee` to say
        how it is trained.
      data: from `jaxsec.data.load` or `jaxsec.data.from_arrays`.
      config: the budget, the constraints, the screens and the search.
      mesh: the devices to use; by default all the local ones.
      progress: called with `(stage, done, total)` as work goes on.

    Raises:
      InputError: before any long work, if the settings do not fit the data.
    """
    model = Trainee(model) if isinstance(model, Network) else model
    budgets, mesh = config.budgets(len(data.train.x)), mesh or device_mesh()
    # Only a TPU lacks float64. The setting is scoped to this call and this thread.
    with jax.enable_x64(mesh.devices.flat[0].platform != "tpu"):
        rules = constraints_of(data, config)
        with running(mesh, progress) as runner, runner.timed("total"):
            if isinstance(model, Trainee):
                findings = networks.search(runner, key, model, data, rules, config, budgets)
            else:
                findings = convex.search(runner, key, model, data, rules, config, budgets)
    return summary.report(findings, data, config, key, runner)
