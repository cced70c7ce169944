import jax
import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from jaxsec import data, poisoning
from jaxsec.core import Rows, device_mesh, fit, prepare
from jaxsec.poisoning import Screens
from tests.support import LEARNERS, blobs, oracle


def dropped_by_numpy(x, labels):
    far = np.zeros(len(x), bool)
    for label in set(labels):
        distance = np.linalg.norm(x[labels == label] - x[labels == label].mean(axis=0), axis=1)
        far[labels == label] = distance > np.quantile(distance, 0.95, method="higher")
    neighbours = NearestNeighbors().fit(x).kneighbors(n_neighbors=5)[1]
    return far, np.sum(labels[neighbours] == labels[:, None], axis=1) < 2


def test_screens_match_numpy_and_ignore_empty_slots():
    x, labels = blobs(330, 4, 3)
    rows = Rows.from_labels(x, labels, 3)
    rows = rows._replace(weight=rows.weight.at[300:].set(0))
    screens = Screens(neighbours=False), Screens(centre=False)
    for screen, expected in zip(screens, dropped_by_numpy(x[:300], labels[:300]), strict=True):
        assert expected.any()
        np.testing.assert_array_equal(jax.jit(screen.misplaced)(rows)[:300], expected)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_leaves_out_dropped_training_rows(name):
    (x, labels), (unseen, _) = blobs(40, 30, 2), blobs(10, 30, 2, seed=1)
    rows, learner = Rows.from_labels(x, labels, 2), LEARNERS[name].sized_for(x, labels)
    rows = rows._replace(weight=rows.weight.at[30:].set(0))
    scores = jax.jit(lambda rows: fit(prepare(learner, rows, rows))[0].scores(unseen))(rows)
    expected = oracle(name).fit(x[:30], labels[:30]).decision_function(unseen)
    np.testing.assert_allclose(np.abs(scores[:, 0]), np.abs(expected), atol=1e-3)


def test_the_damage_behind_the_screens_is_what_sklearn_finds_and_evasion_gets_past():
    dataset = data.from_arrays(*blobs(500, 10, 2))
    config = poisoning.Config(budget="15%", effort=0.3, screens=Screens())
    report = poisoning.evaluate(
        jax.random.key(0), LEARNERS["logistic"], dataset, config, mesh=device_mesh(1)
    )
    poison, screened = report.arrays["screened-poison"], report.metrics["screened"]
    x, labels = np.r_[dataset.train.x, poison["x"]], np.r_[dataset.train.labels, poison["y"]]
    loss = -oracle("logistic").fit(x, labels).predict_log_proba(x)[np.arange(len(x)), labels]
    dropped = np.any(
        [*dropped_by_numpy(x, labels), loss > np.quantile(loss, 0.95, method="higher")], 0
    )
    judge = oracle("logistic").fit(x[~dropped], labels[~dropped])
    assert screened["accuracy"] == pytest.approx(
        judge.score(dataset.test.x, dataset.test.labels), abs=0.011
    )
    assert screened["caught"] == pytest.approx(dropped[300:].mean(), abs=0.01)
    _, flipped, *_, evasive = report.details["screened"]
    assert evasive["method"] == "inside_the_screens" and evasive["caught"] < 0.1 < flipped["caught"]
    assert evasive["drop"] > flipped["drop"] + 0.1
