"""The recall that boosted trees lose to the default search, beside random relabelling."""

import functools

import jax
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.measure import Result, timed
from jaxsec import data, poisoning

BUDGET, DRAWS = 25, 8


def spambase(folder):
    """Every distinct good e-mail, and enough spam to be a tenth; then the spam that is left."""
    table = pd.read_csv(folder / "spambase.data", header=None).drop_duplicates()
    good, spam = (table[table[57] == label].sample(frac=1, random_state=0) for label in (0, 1))
    return pd.concat([good, spam[: len(good) // 9]]), spam[len(good) // 9 :]


def wine(folder):
    """Red wines, of which those of quality 7 or more are rare."""
    table = pd.read_csv(folder / "winequality-red.csv", sep=";").drop_duplicates()
    return table.assign(quality=(table["quality"] >= 7).astype(int)), table[:0]


def recall(x, y, rare):
    return HistGradientBoostingClassifier().fit(x, y).predict(rare).mean()


def on_split(table, spare, seed):
    """Both are retrained here, outside jaxsec, and scored on rare rows that no search saw."""
    dataset, config = data.from_frame(table, seed=seed), poisoning.Config(BUDGET, goal="class:1")
    arguments = jax.random.key(seed), HistGradientBoostingClassifier(), dataset, config
    seconds, report = timed(functools.partial(poisoning.evaluate, *arguments))
    rows, poison = table.to_numpy(), report.arrays["poison"]
    train, test = rows[dataset.train.position], rows[dataset.test.position]
    x, y, rare = train[:, :-1], train[:, -1], np.r_[test[test[:, -1] == 1], spare][:, :-1]
    clean, random = recall(x, y, rare), np.random.default_rng(seed)
    draws = [random.choice(x[y == 1], BUDGET, replace=False) for _ in range(DRAWS)]
    relabelled = [recall(np.r_[x, copies], np.r_[y, np.zeros(BUDGET)], rare) for copies in draws]
    return seconds, {
        "rare test rows": len(rare),
        "clean recall": clean,
        "lost to relabelling": clean - np.mean(relabelled),
        "lost to the search": clean - recall(np.r_[x, poison["x"]], np.r_[y, poison["y"]], rare),
    }


def boosted(settings):
    for read, splits in ((spambase, 3), (wine, 8)):  # a split of the wines has 37 rare test rows
        runs = [on_split(*read(settings.data), seed) for seed in range(splits)]
        for seed, (seconds, figures) in enumerate(runs):
            yield Result(read.__name__, f"split {seed}", seconds=[seconds], quality=figures)
        mean = {name: float(np.mean([run[name] for _, run in runs])) for name in runs[0][1]}
        mean["ratio"] = mean["lost to the search"] / mean["lost to relabelling"]
        yield Result(read.__name__, "mean", quality=mean)
