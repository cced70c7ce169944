"""Learners: the models that evaluations attack."""

from jaxsec.models.linear import logistic, ridge
from jaxsec.models.smooth import cross_entropy, differentiable
from jaxsec.models.svm import linear_svm, rbf_svm

__all__ = ["cross_entropy", "differentiable", "linear_svm", "logistic", "rbf_svm", "ridge"]
