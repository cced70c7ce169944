"""The convex learner that is an estimator's twin, or else its nearest kin."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import ClassWeight, Learner
from jaxsec.errors import InputError
from jaxsec.models.convex.linear import logistic, ridge
from jaxsec.models.convex.rescaled import Rescaled
from jaxsec.models.convex.svm import linear_svm, rbf_svm
from jaxsec.models.convex.weighted import class_weighted
from jaxsec.trainers.estimator import Estimator

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_PLAIN_STEPS = (
    *_SCALERS,
    "OneHotEncoder",
    "OrdinalEncoder",
    "SimpleImputer",
    "FunctionTransformer",
)
_LOCAL = (
    *("DecisionTree", "ExtraTree", "RandomForest", "GradientBoosting", "HistGradientBoosting"),
    *("KNeighbors", "XGB", "LGBM", "CatBoost"),
)
_LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost")
_MOST_FEATURES, _CHECKED_ROWS, _TRIAL_ROWS = 4096, 500, 2000
_ALMOST_NO_PENALTY = 1e4


class StandIn(NamedTuple):
    learner: Learner
    is_exact: bool


def stand_in_for(trainer: Estimator) -> StandIn:
    """Read from the clone that was fitted to the clean rows."""
    data = trainer.inputs.data
    steps, last = _steps_of(trainer.clean)
    weights = _class_weight(getattr(last, "class_weight", None), trainer)
    if _kind(last) in _READERS and (found := _affine_map(steps, trainer)):
        matrix, shift, variance = found
        head, is_exact = _READERS[_kind(last)](last, len(shift) * variance)
        learner = head if _keeps_distances(matrix, data) else _rescaled(head, matrix, shift)
        # A search for settings is run again on the poisoned rows, and may choose others.
        is_exact &= trainer.converged and not _was_searched(trainer.clean)
        with contextlib.suppress(InputError):  # too large for a kernel matrix
            return StandIn(_sized(learner, weights, data), is_exact and all(map(_is_plain, steps)))
    if not is_local(trainer) and _needs_curves(trainer):
        with contextlib.suppress(InputError):
            gamma = 1 / float(data.train.x.var(axis=0).sum())
            return StandIn(_sized(rbf_svm(gamma=gamma), weights, data), False)
    return StandIn(_sized(logistic(), weights, data), False)


def is_local(trainer: Estimator) -> bool:
    """Whether rows act only on rows near them. A stand-in's distant poison then means nothing."""
    steps, last = _steps_of(trainer.clean)
    is_known = type(last).__module__.partition(".")[0] in _LIBRARIES
    is_linear = getattr(last, "booster", None) == "gblinear" or getattr(last, "linear_tree", False)
    is_near = is_known and type(last).__name__.startswith(_LOCAL) and not is_linear
    return is_near and all(map(_is_plain, steps))


def _needs_curves(trainer: Estimator) -> bool:
    """Whether an RBF machine imitates it clearly better than a linear model does."""
    from sklearn.linear_model import RidgeClassifier
    from sklearn.svm import SVC

    x, labels, _ = trainer.inputs.data.train
    rows = np.random.default_rng(0).permutation(len(x))[:_TRIAL_ROWS]
    if len(np.unique(labels[rows])) < 2:
        return False
    asked = trainer.inputs.data.validation.x[:_TRIAL_ROWS]
    said = trainer.read(trainer.clean, trainer.inputs.rows(asked)).predicted
    linear, curved = (
        model.fit(x[rows], labels[rows]).score(asked, said) for model in (RidgeClassifier(), SVC())
    )
    return bool(curved > linear + 0.05)


def _steps_of(model: Any) -> tuple[list[Any], Any]:
    """A fitted estimator's preprocessing steps, and the model behind them."""
    model = getattr(model, "best_estimator_", model)
    if _kind(model) != "Pipeline":
        return [], model
    *before, last = (step for _, step in model.steps)
    inner, last = _steps_of(last)
    return [step for step in before if step not in (None, "passthrough")] + inner, last


def _was_searched(model: Any) -> bool:
    if _kind(model) == "Pipeline":
        return _was_searched(model[-1])
    return hasattr(model, "best_estimator_")


def _kind(part: Any) -> str:
    """The name of one of scikit-learn's own classes. A subclass may be another model."""
    return type(part).__name__ if type(part).__module__.startswith("sklearn.") else ""


def _is_plain(step: Any) -> bool:
    """Whether it only scales, fills and encodes. What selects or rotates, poison can turn."""
    if _kind(step) == "Pipeline":
        return all(_is_plain(part) for _, part in step.steps)
    if _kind(step) == "ColumnTransformer":
        return all(_is_plain(part) for _, part, _ in step.transformers_)
    return step in (None, "drop", "passthrough") or _kind(step) in _PLAIN_STEPS


def _affine_map(steps: list[Any], trainer: Estimator) -> tuple[Any, Any, float] | None:
    """`matrix` and `shift` from our features to the last step's, and the variance of those.

    Each feature of one row is moved alone. None if real rows do not follow the map so found.
    """
    from scipy import sparse

    data = trainer.inputs.data
    x = data.train.x[:: math.ceil(len(data.train.x) / _CHECKED_ROWS)].astype(float)
    if x.shape[1] > _MOST_FEATURES:
        return None
    highest = data.train.x.max(axis=0).astype(float)
    probes = np.tile(x[0], (x.shape[1], 1))
    np.fill_diagonal(probes, np.where(x[0] < highest, highest, data.train.x.min(axis=0)))
    moves = np.diagonal(probes) - x[0]
    for group in map(list, data.codec.one_hot):
        probes[np.ix_(group, group)], moves[group] = np.eye(len(group)), 1
    try:
        mapped = trainer.inputs.crafted(np.concatenate([x, probes]))
        for step in steps:
            mapped = step.transform(mapped)
        if mapped.shape[1] > _MOST_FEATURES:
            return None
        mapped = np.asarray(mapped.toarray() if sparse.issparse(mapped) else mapped, float)
    except Exception:  # the user's steps need not take invented rows, nor give numbers
        return None
    real, probed = np.split(mapped, [len(x)])
    matrix = (probed - real[0]) / np.where(moves, moves, 1)[:, None]
    for group in map(list, data.codec.one_hot):
        matrix[group] -= matrix[group].mean(axis=0)
    shift = real[0] - x[0] @ matrix
    slack = 1e-4 * np.ptp(mapped, axis=0) + 1e-6 * np.abs(mapped).max(axis=0) + 1e-9
    follows = np.all(np.abs(x @ matrix + shift - real) <= slack)
    variance = (data.train.x @ matrix + shift).var()
    return (matrix, shift, float(variance)) if follows and variance > 0 else None


def _keeps_distances(matrix: np.ndarray, data: Dataset) -> bool:
    """Then the learner gives the same model on our own features, and needs no map."""
    expected = np.diag((np.ptp(data.train.x, axis=0) > 0).astype(float))
    for group in map(list, data.codec.one_hot):
        expected[np.ix_(group, group)] = np.eye(len(group)) - 1 / len(group)
    return np.allclose(matrix @ matrix.T, expected, atol=1e-6)


def _rescaled(head: Learner, matrix: np.ndarray, shift: np.ndarray) -> Learner:
    is_diagonal = len(matrix) == len(shift) and np.array_equal(matrix, np.diag(np.diag(matrix)))
    return Rescaled.of(head, np.diag(matrix).copy() if is_diagonal else matrix, shift)


def _sized(learner: Learner, weights: ClassWeight, data: Dataset) -> Learner:
    return class_weighted(learner, weights).sized_for(data.train.x, data.train.labels)


def _class_weight(given: Any, trainer: Estimator) -> ClassWeight:
    if isinstance(given, dict):
        labels = trainer.inputs.to_labels(np.arange(len(trainer.inputs.data.classes)))
        return tuple(float(given.get(label, 1)) for label in labels.tolist())
    return "balanced" if isinstance(given, str) else None


def _logistic(model: Any, spread: float) -> tuple[Learner, bool]:
    penalty = getattr(model, "penalty", "deprecated")
    if penalty is None or not math.isfinite(model.C):
        return logistic(_ALMOST_NO_PENALTY), False
    is_l2 = penalty == "l2" or (penalty == "deprecated" and not model.l1_ratio)
    is_joint = getattr(model, "multi_class", "auto") in ("auto", "deprecated")
    # liblinear penalises the intercept.
    is_exact = is_l2 and is_joint and model.fit_intercept and model.solver != "liblinear"
    return logistic(model.C), bool(is_exact and model.tol <= 1e-3)


def _ridge(model: Any, spread: float) -> tuple[Learner, bool]:
    alpha = float(np.mean(getattr(model, "alpha_", None) or model.alpha))
    is_ours = _kind(model) == "RidgeClassifier" and np.ndim(model.alpha) == 0 and alpha > 0
    is_exact = is_ours and model.fit_intercept and not model.positive
    return ridge(alpha or 1 / _ALMOST_NO_PENALTY), bool(is_exact)


def _svm(model: Any, spread: float) -> tuple[Learner, bool]:
    C = min(getattr(model, "C", 1.0), _ALMOST_NO_PENALTY**2)
    is_exact = _kind(model) == "SVC" and model.kernel in ("linear", "rbf") and not model.break_ties
    if model.kernel == "linear":
        return linear_svm(C), is_exact
    named = {"scale": 1 / spread, "auto": 1 / model.n_features_in_}
    return rbf_svm(C, named.get(model.gamma, model.gamma) or named["scale"]), is_exact


def _linear(model: Any, spread: float) -> tuple[Learner, bool]:
    return logistic(min(getattr(model, "C", 1.0), _ALMOST_NO_PENALTY)), False


_READERS = {
    "LogisticRegression": _logistic,
    "RidgeClassifier": _ridge,
    "RidgeClassifierCV": _ridge,
    "SVC": _svm,
    "NuSVC": _svm,
    "LinearSVC": _linear,
    "LogisticRegressionCV": _linear,
}
