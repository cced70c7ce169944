"""Whether an experiment was sound, and so what it can say to the gate."""

from collections.abc import Sequence

import numpy as np

from jaxsec.core.status import Status
from jaxsec.experiment.comparison import Harm, compare
from jaxsec.experiment.goal import Goal
from jaxsec.experiment.loop import Trial
from jaxsec.report.gate import Evidence

FEWEST_TEST_ROWS = 20
"""With fewer, a sample says too little for its interval to be trusted."""


def evidence(
    headline: Harm,
    harms: Sequence[Harm],
    yardsticks: Sequence[Goal],
    tested: str,
    doubts: Sequence[str],
) -> Evidence:
    """The headline's fall, with every doubt about the run.

    Args:
      headline, harms: the worst harm, and all that were measured.
      yardsticks: goals by which the control must beat guessing.
      tested: the attacker's powers, the goal and the training.
      doubts: those that the evaluation has of its own.
    """
    trial, trials = headline.trial, list(dict.fromkeys(harm.trial for harm in harms))
    unfinished = max(each.status for each in trials)
    doubts = [*doubts, *(doubt for each in trials for doubt in each.info.doubts)]
    if trial.task.trainer.is_random and trial.task.trainer.seeds == 1:
        doubts.append("One seed says nothing of the spread between trainings; give --seeds 3.")
    if unfinished != Status.CONVERGED:
        doubts.insert(0, f"A training did not converge. {unfinished.message}")
    if trial.status != Status.CONVERGED:
        return Evidence(None, tested, list(dict.fromkeys(doubts)))
    doubts += _too_few_rows(headline) + _guessing(trial, yardsticks)
    # No pass may stand beside a higher figure of the same run, nor beside a vaguer one of its own.
    ends = [
        harm.figures.fall.high if harm.trial is trial else harm.figures.fall.value
        for harm in harms
        if harm.trial.status == Status.CONVERGED
    ]
    reach = max(harm.figures.before.value for harm in harms)
    damage = headline.figures.fall._replace(high=max(ends))
    return Evidence(damage, tested, list(dict.fromkeys(doubts)), reach)


def _too_few_rows(harm: Harm) -> list[str]:
    count = int(np.count_nonzero(harm.goal.rows(harm.trial.task.data, "test").weight))
    if count >= FEWEST_TEST_ROWS or not harm.goal.sampled:
        return []
    rows = f"{count} test row{'s' * (count != 1)}"
    return [f"The figure rests on {rows}; give at least {FEWEST_TEST_ROWS}."]


def _guessing(trial: Trial, yardsticks: Sequence[Goal]) -> list[str]:
    data = trial.task.data
    scored = [
        (goal, compare(trial, goal).before, chance)
        for goal in yardsticks
        if (chance := goal.chance(data)) is not None
    ]
    if not scored or any(figure.low > chance for _, figure, chance in scored):
        return []
    goal, figure, chance = scored[0]
    return [
        f"The model is no better than guessing even without poison: its {goal.title} is "
        f"{figure.value:.1%}, and chance is {chance:.1%}. Check its settings and the data's scale."
    ]
