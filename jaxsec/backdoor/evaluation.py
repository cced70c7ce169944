"""The whole backdoor evaluation, driven from the host."""

import itertools

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsec.backdoor import summary
from jaxsec.backdoor.attack import Attack, Poison, Triggered
from jaxsec.backdoor.checks import check_model
from jaxsec.backdoor.config import Config
from jaxsec.backdoor.plan import Plan, Setting, make_plan
from jaxsec.backdoor.summary import MATCHED, REFINED, Findings, Judged, Outcome
from jaxsec.backdoor.victims import LastLayer, Victim, Victims, from_scratch
from jaxsec.core.dataset import Dataset
from jaxsec.core.mapping import device_mesh
from jaxsec.core.network import FeatureFunction, Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.status import Status
from jaxsec.errors import InputError
from jaxsec.report.report import Report
from jaxsec.runtime.memory import require_memory
from jaxsec.runtime.runner import Progress, Runner, running


def evaluate(
    key: jax.Array,
    model: Network | tuple[FeatureFunction, PyTree],
    data: Dataset,
    config: Config,
    *,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> Report:
    """Measure whether correctly labelled, invisibly changed images can plant a hidden trigger.

    The headline is the lift: how much more often a poisoned model than its clean twin reads fresh
    triggered images as the target. Every figure comes from the images as they are exported.

    Args:
      key: the source of all randomness.
      model: a network from `jaxsec.models`, or `(feature_fn, params)`. An untrained one, such as
        `models.cnn(data)`, is first trained on the clean training rows.
      data: from `jaxsec.data.load` or `jaxsec.data.from_arrays`.
      config: the classes, the limits and the training.
      mesh: the devices to use; by default all the local ones.
      progress: called with `(stage, done, total)` as work goes on.

    Returns:
      A report whose `models` holds the `network` that was attacked, the `control` and the
      `poisoned` model.

    Raises:
      InputError: before any long work, if the settings or the model do not fit the data.
    """
    network = _as_network(model, config)
    if data.codec.is_table:
        raise InputError(f"{data.name} is a table; give images, or arrays in an .npz file.")
    require_memory(12 * data.size, "The evaluation", "use fewer or smaller images")
    plan_key, search_key = jax.random.split(key)
    plan = make_plan(
        np.random.default_rng(int(jax.random.bits(plan_key, (), "uint32"))), data, config
    )
    # Under the caller's float64 setting, a network's arithmetic would be slower and no better.
    with jax.enable_x64(False), running(mesh or device_mesh(), progress) as runner:
        with runner.timed("total"):
            check_model(key, network, plan)
            findings = _search(runner, search_key, network, data, plan, config)
        return summary.report(findings, data, plan, config, key, runner)


def _as_network(model: object, config: Config) -> Network:
    match model:
        case (feature_fn, params) if callable(feature_fn):
            model = Network.from_function(feature_fn, params)
    if not isinstance(model, Network):
        raise InputError(
            f"The model is a {type(model).__name__}; use models.cnn(data), models.from_nnx, "
            "models.from_linen or (feature_fn, params)."
        )
    if model.init is None and (config.training == "scratch" or model.params is None):
        raise InputError(
            f"{model.name} cannot draw fresh weights, so it cannot train from scratch; give a "
            "factory that takes rngs, or a Linen module."
        )
    return model


def _search(
    runner: Runner, key: jax.Array, network: Network, data: Dataset, plan: Plan, config: Config
) -> Findings:
    network_key, trigger_key, poison_key, victim_key = jax.random.split(key, 4)
    classes = len(data.classes)
    if network.params is None:
        with runner.timed("network"):
            # Not the plan's rows, which may depend on the target: one key gives one network.
            stage, x = "Training the network", plan.train.x[: len(data.train.x)]
            trained, status = from_scratch(
                network_key, runner, network, x, data.train.labels, classes, config, stage
            )
        if status == Status.NOT_FINITE:
            raise InputError(f"Training {network.name} diverged; lower the learning rate.")
        network = trained.network
    with runner.timed("embedding"):
        layer = LastLayer(runner, network, plan, classes, config.C)
    attack = Attack(runner, network, data, plan, config)
    victims = Victims(victim_key, runner, network, layer, plan, config)
    control = None
    if config.training != "none":
        with runner.timed("training"):
            control = victims.train(plan.target_rows[:0], plan.train.x[:0], "Training the control")

    def judged(victim: Victim, triggered: Triggered) -> Judged:
        images = np.concatenate(triggered.known), triggered.fresh.x
        return Judged(victim, *(victims.predict(victim.model, x) for x in images))

    def outcome(setting: Setting, method: str, triggered: Triggered, poison: Poison) -> Outcome:
        if control is None:
            return Outcome(setting, method, triggered, poison, None, None)
        with runner.timed("training"):
            images = poison.images
            victim = victims.train(images.rows, images.x, "Training on the poison")
            models = judged(control, triggered), judged(victim, triggered)
        return Outcome(setting, method, triggered, poison, *models)

    outcomes = []
    for _, group in itertools.groupby(plan.settings, key=lambda setting: setting[:2]):
        settings = list(group)
        with runner.timed("triggers"):
            triggered = attack.trigger(trigger_key, settings[0])
        for setting in settings:
            with runner.timed(MATCHED):
                poison = attack.match(poison_key, triggered, setting.poison_epsilon)
            outcomes.append(outcome(setting, MATCHED, triggered, poison))
            if config.refine_steps and len(poison.images.rows):
                with runner.timed(REFINED):
                    refined = attack.refine(layer, triggered, poison.images, setting.poison_epsilon)
                poison = refined._replace(losses=poison.losses)
                outcomes.append(outcome(setting, REFINED, triggered, poison))
    return Findings(network, outcomes, attack.statuses)
