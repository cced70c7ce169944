"""Run secml's gradient poisoning on an .npz file and save the poison and the time it took.

secml needs Python 3.9, so this script runs in an interpreter of its own and imports no jaxsec.
The solver settings are those of secml's MNIST poisoning tutorial.
"""

import argparse
import time

import numpy as np
from secml.adv import attacks
from secml.data import CDataset
from secml.ml import classifiers
from secml.ml.kernels import CKernelRBF

SOLVER = {"eta": 0.25, "eta_min": 2.0, "eta_max": None, "max_iter": 100, "eps": 1e-6}


def victim_and_attack(options):
    if options.model == "logistic":
        victim = classifiers.CClassifierLogistic(C=options.C)
        return victim, attacks.CAttackPoisoningLogisticRegression
    if options.model == "ridge":
        return classifiers.CClassifierRidge(alpha=options.alpha), attacks.CAttackPoisoningRidge
    kernel = CKernelRBF(gamma=options.gamma) if options.model == "rbf-svm" else "linear"
    return classifiers.CClassifierSVM(C=options.C, kernel=kernel), attacks.CAttackPoisoningSVM


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("--model", required=True)
    parser.add_argument("--budget", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    for name in ("--C", "--alpha", "--gamma"):
        parser.add_argument(name, type=float, default=1.0)
    options = parser.parse_args()

    arrays = np.load(options.data)
    classes = np.unique(arrays["y_train"])
    train, validation, test = (
        CDataset(arrays[f"x_{split}"].astype(float), np.searchsorted(classes, arrays[f"y_{split}"]))
        for split in ("train", "val", "test")
    )
    victim, attack_type = victim_and_attack(options)

    started = time.perf_counter()
    victim.fit(train.X, train.Y)
    attack = attack_type(
        classifier=victim,
        training_data=train,
        val=validation,
        lb=0,
        ub=1,
        solver_params=SOLVER,
        init_type="random",
        random_seed=options.seed,
    )
    attack.n_points = options.budget
    poison = attack.run(test.X, test.Y)[2]
    seconds = time.perf_counter() - started
    np.savez(options.out, x=poison.X.tondarray(), y=classes[poison.Y.tondarray()], seconds=seconds)


if __name__ == "__main__":
    main()
