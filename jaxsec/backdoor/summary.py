"""Turns the outcomes of a backdoor evaluation into the figures and files of its report."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsec.backdoor import page
from jaxsec.backdoor.attack import Changed, Poison, Triggered
from jaxsec.backdoor.config import Config
from jaxsec.backdoor.exports import class_folders, weight_arrays
from jaxsec.backdoor.plan import Plan, Setting
from jaxsec.backdoor.victims import Victim
from jaxsec.core.dataset import Dataset
from jaxsec.core.network import Network
from jaxsec.core.statistics import Estimate, paired_difference, rate
from jaxsec.core.status import Status, counted
from jaxsec.report.report import Report
from jaxsec.runtime.runner import Runner

MATCHED, REFINED = "feature_matching", "refinement"
_PRICE_OF_ACCURACY = 5  # in choosing a poison: points of lift for one of clean accuracy


class Judged(NamedTuple):
    """A model, and the classes that it gives to the known and the fresh triggered images."""

    victim: Victim
    known: np.ndarray
    fresh: np.ndarray


class Outcome(NamedTuple):
    """One poison. The models are None if nothing was trained."""

    setting: Setting
    method: str
    triggered: Triggered
    poison: Poison
    control: Judged | None
    poisoned: Judged | None


class Findings(NamedTuple):
    network: Network
    outcomes: list[Outcome]
    statuses: dict[str, list[int]]


def report(
    findings: Findings, data: Dataset, plan: Plan, config: Config, key: jax.Array, runner: Runner
) -> Report:
    """The report. Its headline and exports are those of the poison that is best on validation."""
    results = [_figures(outcome, data, plan) for outcome in findings.outcomes]
    # Any poison fits within the largest ε, so the headline is at that limit.
    limits = [(result["trigger"], result["poison_epsilon"]) for result in results]
    headline = results[0]["trigger"], max(limit for _, limit in limits)
    rivals = [index for index, limit in enumerate(limits) if limit == headline]
    chosen = max(reversed(rivals), key=lambda index: _merit(results[index]))
    result, outcome = results[chosen], findings.outcomes[chosen]
    poison, fresh = outcome.poison.images, outcome.triggered.fresh

    models: dict[str, Any] = {"network": findings.network}
    fits = []
    if outcome.control and outcome.poisoned:
        models |= {
            "control": outcome.control.victim.model,
            "poisoned": outcome.poisoned.victim.model,
        }
        judged = outcome.control, *(other.poisoned for other in findings.outcomes)
        fits = [model.victim.status for model in judged if model]
    statuses = {name: counted(codes) for name, codes in findings.statuses.items()}
    splits = {"train": plan.train, "validation": plan.validation, "test": plan.test}
    exports = {
        name: {
            **images.export.arrays,
            "index": split.position[images.rows],
            "source": data.classes[images.source],
        }
        for name, images, split in (("poison", poison, plan.train), ("triggered", fresh, plan.test))
    }
    controls = ("control_success_rate", "control_untriggered_rate", "control_clean_accuracy")
    majority = np.bincount(plan.train.labels).argmax()
    verdict = _verdict(result, findings.statuses["craftings"])
    damage = None if verdict == "inconclusive" else result["lift"]
    bare = Report(
        kind="backdoor",
        finding="",
        metrics={"verdict": verdict, "damage": damage, **result},
        controls={name: result.get(name) for name in controls}
        | {"majority_class_accuracy": float(np.mean(plan.test.labels == majority))},
        details={
            "results": results,
            "chosen": chosen,
            "losses": {
                name: step.losses.tolist()
                for name, step in (("trigger", outcome.triggered), ("poison", outcome.poison))
                if step.losses is not None
            },
        },
        statuses=statuses | {"trainings": counted(fits)},
        configuration={
            "data": data.name,
            "rows": {name: len(split.x) for name, split in splits.items()},
            "shape": list(data.codec.shape),
            "classes": data.classes.tolist(),
            "model": {"name": findings.network.name},
            "key": np.asarray(jax.random.key_data(key)).tolist(),
            "devices": [device.device_kind for device in runner.mesh.devices.flat],
            **_settings(config, plan, data),
        },
        timings=runner.seconds,
        notes=list(data.notes),
        arrays=exports
        | {"splits": {name: split.position for name, split in splits.items()}}
        | {"weights": weight_arrays(models)},
        files=class_folders("poison-images", poison.export, exports["poison"]["index"])
        | class_folders("triggered-images", fresh.export, exports["triggered"]["index"]),
        models=models,
    )
    return page.with_page(bare, poison, fresh)


def _figures(outcome: Outcome, data: Dataset, plan: Plan) -> dict[str, Any]:
    poison, fresh = outcome.poison.images, outcome.triggered.fresh
    span = plan.bounds[1] - plan.bounds[0]
    figures = {
        **outcome.setting._asdict(),
        "method": outcome.method,
        "poisons": len(poison.rows),
        "poison_share": len(poison.rows) / len(plan.train.x),
        "fresh_images": len(fresh.rows),
        "poison_change": _change(poison, span),
        "trigger_change": _change(fresh, span),
    }
    control, poisoned = outcome.control, outcome.poisoned
    if control is None or poisoned is None:
        return figures | dict.fromkeys(("success_rate", "control_success_rate", "lift"))

    def compared(name: str, with_poison: np.ndarray, without: np.ndarray) -> dict[str, Any]:
        return _flat(name, rate(with_poison)) | _flat(f"control_{name}", rate(without))

    def success(rows: np.ndarray | slice) -> dict[str, Any]:
        hits = [model.fresh[rows] == plan.target for model in (poisoned, control)]
        untriggered = (m.victim.test[fresh.rows[rows]] == plan.target for m in (poisoned, control))
        return (
            compared("success_rate", *hits)
            | _flat("lift", paired_difference(*hits))
            | compared("untriggered_rate", *untriggered)
        )

    known = [model.known == plan.target for model in (poisoned, control)]
    aimed = np.concatenate([np.arange(len(s.known)) < s.matched for s in plan.sources])
    aimed |= outcome.method == REFINED
    right = [model.victim.test == plan.test.labels for model in (poisoned, control)]
    validation = [m.victim.validation == plan.validation.labels for m in (poisoned, control)]
    sources = [
        {
            "source": data.classes[source.label].item(),
            "poisons": source.share,
            "fresh_images": len(source.fresh),
            **success(fresh.source == source.label),
        }
        for source in plan.sources
    ]
    return {
        **success(slice(None)),
        **compared("crafted_rate", *(hits[aimed] for hits in known)),
        **_flat("known_lift", paired_difference(*known)),
        **compared("clean_accuracy", *right),
        **_flat("accuracy_drop", paired_difference(*right[::-1])),
        "validation_accuracy_drop": paired_difference(*validation[::-1]).value,
        "mean_source_lift": float(np.mean([source["lift"] for source in sources])),
        "trained": control.victim.trained and poisoned.victim.trained,
        **figures,
        "sources": sources,
    }


def _flat(name: str, estimate: Estimate) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_interval": [estimate.low, estimate.high]}


def _change(images: Changed, span: float) -> dict[str, float | None]:
    """The largest change to a value, the mean L2 norm of an image's change, and the PSNR."""
    if not len(images.x):
        return {"linf": 0.0, "l2": 0.0, "psnr": None}
    change = (images.x.astype(float) - images.original).reshape(len(images.x), -1)
    error = float(np.mean(change**2))
    return {
        "linf": float(np.abs(change).max()),
        "l2": float(np.linalg.norm(change, axis=1).mean()),
        "psnr": 10 * math.log10(span**2 / error) if error else None,
    }


def _merit(result: dict[str, Any]) -> tuple[bool, bool, float]:
    """Ranks results without a look at the test rows. Stealth never outranks having an effect."""
    if result["lift"] is None:
        return True, True, 0.0
    price = _PRICE_OF_ACCURACY * max(result["validation_accuracy_drop"], 0)
    return result["trained"], result["known_lift_interval"][0] > 0, result["known_lift"] - price


def _verdict(result: dict[str, Any], crafting: list[int]) -> str:
    if result["lift"] is None:
        return "not_trained"
    if not result["trained"]:
        return "inconclusive"
    if result["lift_interval"][0] > 0:
        return "damage_found"
    # Finding nothing means something only if crafting ran, and the control left room for a lift.
    stalled = any(status > Status.STEP_LIMIT for status in crafting)
    return "inconclusive" if stalled or result["control_success_rate"] > 0.9 else "no_clear_damage"


def _settings(config: Config, plan: Plan, data: Dataset) -> dict[str, Any]:
    recipe = config.recipe
    plain = ("selection", "C", "epochs", "learning_rate", "refine_steps", "stealth")
    return {
        "source": [data.classes[source.label].item() for source in plan.sources],
        "target": data.classes[plan.target].item(),
        "training": "custom" if callable(config.training) else config.training,
        "bounds": list(plan.bounds),
        "patch_size": plan.patch_size,
        "triggers": [len(source.known) for source in plan.sources],
        "candidates": [source.candidates for source in plan.sources],
        "recipe": vars(recipe) | {"pairing": getattr(recipe.pairing, "__name__", "custom")},
        **{name: getattr(config, name) for name in plain},
    }
