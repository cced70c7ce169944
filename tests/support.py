"""Small seeded problems, and scikit-learn's version of each learner."""

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import SVC

from jaxsec import models
from jaxsec.core import Rows, prepare

LEARNERS = {
    "logistic": models.logistic(C=0.5),
    "ridge": models.ridge(alpha=2.0),
    "linear-svm": models.linear_svm(C=0.5),
    "rbf-svm": models.rbf_svm(C=3.0, gamma=0.1),
}


def oracle(name):
    svc = {"tol": 1e-6, "decision_function_shape": "ovo", "max_iter": 10**6}
    return {
        "logistic": LogisticRegression(C=0.5, tol=1e-10, solver="newton-cg", max_iter=500),
        "ridge": RidgeClassifier(alpha=2.0),
        "linear-svm": SVC(kernel="linear", C=0.5, **svc),
        "rbf-svm": SVC(C=3.0, gamma=0.1, **svc),
    }[name]


def blobs(rows, features, classes, seed=0):
    """Overlapping classes, at about the same distance apart in any number of features."""
    rng = np.random.default_rng(seed)
    centres = np.random.default_rng(99).normal(size=(classes, features)) * 2
    labels = rng.permutation(np.arange(rows) % classes)
    return (centres[labels] + 2 * rng.normal(size=(rows, features))) / features**0.5, labels


def make_problem(learner, rows=40, features=5, classes=2):
    x, labels = blobs(rows, features, classes)
    validation = Rows.from_labels(*blobs(30, features, classes, seed=1), classes)
    learner = learner.sized_for(x, labels)
    return jax.jit(prepare)(learner, Rows.from_labels(x, labels, classes), validation)


def central_difference(function, x, direction, step=1e-5):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)
