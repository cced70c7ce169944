"""`budget="auto"`: the fewest rows that do a stated damage."""

import math
from collections.abc import Callable

from jaxsec.experiment.loop import Trial
from jaxsec.poisoning.config import MAX_BUDGET, Config

_RUNGS = (0.03, 0.12, 0.5)  # shares of the training rows; kernels compile once for each
_CLOSE_ENOUGH = 1.1


def fewest_rows(
    run: Callable[[list[int], int, bool], list[Trial]],
    damage: Callable[[list[Trial]], float],
    train_rows: int,
    config: Config,
    defended: bool,
) -> tuple[list[Trial], int | None]:
    """Every trial, and the smallest budget whose damage passed `config.damage`, if one did.

    It climbs a few rungs, and then bisects to within a row or a tenth. Defences are tried only at
    the budget where it ends.
    """
    tried: dict[int, list[Trial]] = {}

    def is_enough(budget: int, slots: int) -> bool:
        tried[budget] = run([budget], slots, False)
        return damage(tried[budget]) > (config.damage or 0)

    too_few, enough = 0, None
    for slots in sorted({min(math.ceil(share * train_rows), MAX_BUDGET) for share in _RUNGS}):
        if is_enough(slots, slots):
            enough = slots
            break
        too_few = slots
    while enough and enough > max(too_few + 1, _CLOSE_ENOUGH * too_few):
        middle = min(max(round(math.sqrt(max(too_few, 1) * enough)), too_few + 1), enough - 1)
        too_few, enough = (too_few, middle) if is_enough(middle, slots) else (middle, enough)
    if defended:
        tried[enough or slots] = run([enough or slots], slots, True)
    return [trial for budget in sorted(tried) for trial in tried[budget]], enough
