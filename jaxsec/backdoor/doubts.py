"""Why a backdoor evaluation that finds nothing may still not be evidence."""

from collections.abc import Sequence

import numpy as np

from jaxsec.backdoor.config import Config
from jaxsec.core.statistics import paired_difference
from jaxsec.experiment.attack import stalled
from jaxsec.experiment.comparison import compare, outputs_of
from jaxsec.experiment.loop import Trial
from jaxsec.goals.trigger import Trigger
from jaxsec.trainers.blocks import in_blocks, logits
from jaxsec.trainers.last_layer import LastLayer
from jaxsec.trainers.minibatch import Minibatch

_NO_ROOM = 0.9  # a control's success rate that leaves too little room for a lift
_WELL_BELOW = 0.1  # in accuracy


def doubts_of(trials: Sequence[Trial], headline: Trial, config: Config) -> list[str]:
    task, doubts = headline.task, []
    train = task.data.train
    if not any(np.any(t.edit.x != train.x[t.edit.origin]) for t in trials):
        doubts.append("No training image was changed; give --poisons and --poison-epsilon above 0.")
    goals = {t.task.goal: t for t in trials if isinstance(t.task.goal, Trigger)}
    if all(goal.epsilon == 0 for goal in goals):
        doubts.append("The trigger changed nothing; give --trigger-epsilon above 0.")
    for goal, trial in goals.items():
        ended = [part.info.status for part in (*goal.known, *goal.fresh) if part.info]
        doubts += stalled("Crafting the trigger", [max(ended)] if ended else [])
        if (fooled := 1 - compare(trial, goal).before.value) > _NO_ROOM:
            doubts.append(
                f"The clean model already reads {fooled:.1%} of the chosen images as the target; "
                "choose others."
                if goal.kind == "none"
                else f"The trigger alone fools the clean model on {fooled:.1%} of fresh images, "
                "which leaves no room to measure the poison; lower the trigger's ε."
            )
    if not isinstance(task.trainer, LastLayer | Minibatch):
        doubts.append(
            "The poison was crafted on a stand-in for your own training, so an attack that knows "
            "that training may well succeed."
        )
    if isinstance(task.trainer, Minibatch):
        doubts.append(
            "Against a network whose every layer is trained, these attacks succeed on some pairs "
            "of classes and miss on others, so a small lift is not evidence; gate on failure "
            "alone, and try other pairs."
        )
    return doubts + _weak_control(headline, config)


def _weak_control(trial: Trial, config: Config) -> list[str]:
    """A control that is well below the clean model is not the training that its owner does."""
    task, (x, labels, _) = trial.task, trial.task.data.test
    if config.training == "all-layers":
        assert isinstance(task.stand_in, LastLayer)
        clean, cure = task.stand_in.clean(task).outputs(x).predicted, "--learning-rate and --epochs"
    elif isinstance(task.trainer, LastLayer):
        own = in_blocks(logits, task.stand_in.model, x, task.data.codec.shape, task.runner.mesh)
        if own.shape[1] != len(task.data.classes):
            return []
        clean, cure = own.argmax(axis=1), "--C"
    else:
        return []
    right = outputs_of(trial.control, x).predicted == labels
    fall = paired_difference(np.broadcast_to(clean == labels, right.shape), right)
    if fall.value < _WELL_BELOW or fall.low <= 0:
        return []
    return [
        f"The control's accuracy, {right.mean():.1%}, is well below the clean model's "
        f"{np.mean(clean == labels):.1%}; check {cure}."
    ]
