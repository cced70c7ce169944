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
from jaxsec.poisoning.gauss_newton import damped_influence
from jaxsec.poisoning.joint import RefineInfo, refine
from jaxsec.poisoning.objectives import soft_error, validation_loss
from jaxsec.poisoning.points import (
    Kind,
    PointRecipe,
    Points,
    initial_points,
    pair_points,
    random_point,
)
from jaxsec.poisoning.poison import Poison, flip_labels, flip_targets
from jaxsec.poisoning.restarts import point_search
from jaxsec.poisoning.rounds import (
    RoundInfo,
    RoundSettings,
    RoundState,
    retrain,
    run_round,
    run_rounds,
    start_rounds,
)
from jaxsec.poisoning.screens import Screens
from jaxsec.poisoning.search import AscentSettings, ascend_label, ascend_point
from jaxsec.poisoning.unrolled import network_error, refine_unrolled, unrolled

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
    "Screens",
    "ascend_label",
    "ascend_point",
    "curvature_corrected",
    "damped_influence",
    "evaluate",
    "flip_labels",
    "flip_targets",
    "implicit",
    "implicit_objective",
    "influence",
    "initial_points",
    "make_constraints",
    "network_error",
    "pair_points",
    "point_search",
    "random_point",
    "refine",
    "refine_unrolled",
    "retrain",
    "run_round",
    "run_rounds",
    "soft_error",
    "start_rounds",
    "unrolled",
    "validation_loss",
]
