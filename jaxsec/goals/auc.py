"""The area under the ROC curve."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Rows
from jaxsec.core.statistics import Estimate
from jaxsec.experiment.goal import GoalRows
from jaxsec.experiment.trainer import Outputs
from jaxsec.goals.balanced_accuracy import BalancedAccuracy

_PARTNERS = 32  # of each row in the smooth loss, so that its cost is not quadratic


@dataclasses.dataclass(frozen=True)
class AUC(BalancedAccuracy):
    """The chance that a row of a class outscores a row of another, averaged over the classes.

    It is scikit-learn's `roc_auc_score`, one against the rest. Intervals come from each row's
    placement among the others (DeLong et al. 1988).
    """

    name, title = "auc", "AUC"

    @staticmethod
    def loss(margins: jax.Array, rows: Rows) -> jax.Array:
        scores = margins.mean(axis=1, keepdims=True) - margins
        count = len(scores)
        offsets = (np.arange(1, _PARTNERS + 1) * count) // (_PARTNERS + 1)
        partners = (np.arange(count) + offsets[:, None]) % count
        lead = jnp.sum((scores - scores[partners]) * rows.y, axis=-1)
        differ = 1 - jnp.sum(rows.y * rows.y[partners], axis=-1)
        return jnp.average(
            jax.nn.sigmoid(-lead), weights=differ * rows.weight * rows.weight[partners]
        )

    def values(self, outputs: Outputs, rows: GoalRows) -> np.ndarray:
        from scipy.special import logsumexp

        placements = np.full(outputs.predicted.shape, 0.5)
        for label in np.unique(rows.labels):
            own, scores = rows.labels == label, outputs.scores.astype(float)
            # Log-odds order rows as probabilities do, and never round to a tie.
            odds = scores[..., label] - logsumexp(np.delete(scores, label, axis=-1), axis=-1)
            for seed, each in enumerate(odds if not own.all() else ()):
                others = np.sort(each[~own])
                below = sum(np.searchsorted(others, each[own], side) for side in ("left", "right"))
                placements[seed, own] = below / (2 * len(others))
        return placements

    def fall(self, before: np.ndarray, after: np.ndarray, rows: GoalRows) -> Estimate:
        # A row counts twice: in its own class's curve, and as a rival in the others'.
        value, low, high = super().fall(before, after, rows)
        centre = (low + high) / 2
        return Estimate(value, max(2 * low - centre, -1.0), min(2 * high - centre, 1.0))

    def chance(self, data: Dataset) -> float:
        return 0.5
