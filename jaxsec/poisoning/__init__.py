"""How much damage can a few crafted training rows do?"""

from jaxsec.poisoning.config import Config
from jaxsec.poisoning.constraints import Constraints, make_constraints
from jaxsec.poisoning.estimators import (
    Estimator,
    curvature_corrected,
    implicit,
    implicit_objective,
    influence,
)
from jaxsec.poisoning.evaluation import evaluate
from jaxsec.poisoning.joint import RefineInfo, refine
from jaxsec.poisoning.objectives import soft_error, validation_loss
from jaxsec.poisoning.points import Kind, PointRecipe, Points, initial_points, pair_points
from jaxsec.poisoning.poison import Poison, flip_labels
from jaxsec.poisoning.rounds import (
    RoundInfo,
    RoundSettings,
    RoundState,
    retrain,
    run_round,
    run_rounds,
    start_rounds,
)
from jaxsec.poisoning.search import AscentSettings, ascend_label, ascend_point

__all__ = [
    "AscentSettings",
    "Config",
    "Constraints",
    "Estimator",
    "Kind",
    "PointRecipe",
    "Points",
    "Poison",
    "RefineInfo",
    "RoundInfo",
    "RoundSettings",
    "RoundState",
    "ascend_label",
    "ascend_point",
    "curvature_corrected",
    "evaluate",
    "flip_labels",
    "implicit",
    "implicit_objective",
    "influence",
    "initial_points",
    "make_constraints",
    "pair_points",
    "refine",
    "retrain",
    "run_round",
    "run_rounds",
    "soft_error",
    "start_rounds",
    "validation_loss",
]
