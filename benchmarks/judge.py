"""scikit-learn as the judge of every library's poison."""

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import SVC


def retrained_accuracy(model, hyperparameters, arrays, x, y):
    """Test accuracy after scikit-learn trains on the clean rows and `(x, y)`."""
    if model == "logistic":
        judge = LogisticRegression(max_iter=10_000, **hyperparameters)
    elif model == "ridge":
        judge = RidgeClassifier(**hyperparameters)
    else:
        judge = SVC(kernel=model.removesuffix("-svm"), **hyperparameters)
    judge.fit(np.vstack([arrays["x_train"], x]), np.concatenate([arrays["y_train"], y]))
    return judge.score(arrays["x_test"], arrays["y_test"])
