"""Each goal, as scikit-learn measures it after retraining on the exported rows."""

import itertools

import jax
import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from jaxsec import data, goals, models, poisoning
from jaxsec.core import Rows, device_mesh, fit, prepare
from jaxsec.errors import InputError
from jaxsec.experiment import GoalRows, Outputs
from tests.support import LEARNERS, blobs, central_difference, oracle

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """4% positives, which a logistic model finds about half of."""
    rng = np.random.default_rng(0)
    fraud = rng.random(3000) < 0.04
    x = rng.normal(size=(3000, 6)) + 1.1 * fraud[:, None]
    region = rng.choice(["north", "south", "east"], 3000)
    lines = [
        ",".join([*(f"{value:.3f}" for value in row), place, ("ok", "fraud")[int(label)]])
        for row, place, label in zip(x, region, fraud, strict=True)
    ]
    path = tmp_path_factory.mktemp("goals") / "payments.csv"
    path.write_text("\n".join(["a,b,c,d,e,f,region,kind", *lines]))
    return data.load(path)


def run(table, **options):
    config = poisoning.Config(**{"budget": "1%"} | options)
    return poisoning.evaluate(KEY, models.logistic(), table, config, mesh=device_mesh(1))


def retrained(table, report=None, rows=slice(None), **options):
    x, y = table.train.x, table.classes[table.train.labels]
    if report:
        poison = report.arrays["poison"]
        x, y = np.r_[x, poison["features"][rows]], np.r_[y, poison["y"][rows]]
    return LogisticRegression(solver="newton-cholesky", tol=1e-10, **options).fit(x, y)


def recall(table, model):
    return np.mean(model.predict(table.test.x[table.test.labels == 0]) == "fraud")


def test_the_default_fails_a_model_whose_rare_class_is_lost_while_accuracy_holds(table):
    report, truth = run(table), table.classes[table.test.labels]
    before, after = (m.predict(table.test.x) for m in (retrained(table), retrained(table, report)))
    fall = sk.balanced_accuracy_score(truth, before) - sk.balanced_accuracy_score(truth, after)
    assert report.metrics["accuracy_drop"] < 0.05 < fall == pytest.approx(report.damage)
    assert report.gate(0.05).outcome == "failed" and "balanced accuracy" in report.finding
    recalls = [row["poisoned_recall"] for row in report.metrics["recalls"]]
    assert recalls == pytest.approx(sk.recall_score(truth, after, average=None))
    assert "Each class&#39;s recall" in report.to_html()


@pytest.mark.parametrize(
    ("weight", "share"), [(None, 0.75), ("balanced", 0.25), ({"fraud": 5}, 0.25)], ids=str
)
def test_the_recall_goal_takes_its_share_of_the_recall(table, weight, share):
    report = run(table, goal="class:Fraud", class_weight=weight)
    before, after = (
        recall(table, retrained(table, r, class_weight=weight)) for r in (None, report)
    )
    assert (report.metrics["clean_goal"], report.metrics["poisoned_goal"]) == (before, after)
    assert before - after >= share * before


def test_the_auc_goal_beats_its_control(table):
    report = run(table, goal="auc")
    scores = retrained(table, report).decision_function(table.test.x)
    assert report.metrics["poisoned_goal"] == pytest.approx(
        sk.roc_auc_score(table.test.labels, scores)
    )
    assert report.damage > report.controls["flipped_labels"][0]["damage"] + 0.01


def test_auc_is_sklearns_for_several_classes_and_with_ties():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    scores = rng.integers(0, 3, (90, 3)) + np.eye(3)[labels]
    chance = jax.nn.softmax(scores).astype(float).round(5)
    expected = np.mean([sk.roc_auc_score(labels == k, chance[:, k]) for k in range(3)])
    rows, outputs = GoalRows(scores, labels, np.ones(90)), Outputs(labels[None], scores[None])
    assert goals.AUC().values(outputs, rows).mean() == pytest.approx(expected, abs=2e-3)


def test_a_subgroup_loses_more_than_everyone(table):
    report = run(table, goal="where:Region=north", budget="5%")
    north = table.codec.matching("region", "north", table.test.position)
    right = retrained(table, report).predict(table.test.x) == table.classes[table.test.labels]
    assert report.metrics["poisoned_goal"] == pytest.approx(right[north].mean())
    assert report.damage > 1.5 * report.metrics["accuracy_drop"] > 0


def test_five_rows_move_each_chosen_row_as_far_as_any_corner_of_the_range_does(table):
    x = table.test.x[table.test.labels == 0]
    x = x[retrained(table).predict(x) == "fraud"][:4]
    goal = goals.ChosenRows((x, ["fraud"] * len(x)))
    report = run(table, goal=goal, budget=5, one_at_a_time=True)
    aim = report.arrays["poison"]["chosen_row"]
    leads = [retrained(table, report, aim == i).decision_function(x)[i] for i in range(len(x))]
    assert np.bincount(aim).tolist() == [5] * len(x)
    assert (
        report.damage
        == np.mean(np.greater(leads, 0))
        > report.controls["flipped_labels"][0]["damage"] - 1e-9
    )

    train, labels, _ = table.train
    ends = zip(train.min(axis=0)[:6], train.max(axis=0)[:6], strict=True)
    for corner in itertools.product(*ends, [1], [0], [0]):
        model = LogisticRegression(solver="newton-cholesky")
        model.fit(np.r_[train, [corner] * 5], np.r_[labels, [1] * 5])
        assert np.all(model.decision_function(x) < np.add(leads, 0.05))


def test_chosen_rows_come_from_a_file_that_the_report_protects(table, tmp_path):
    (tmp_path / "rows.csv").write_text("kind,region,a,b,c,d,e,f\nfraud,east,1.4,1,2,1.2,1.3,1\n")
    report = run(table, goal=f"rows:{tmp_path / 'rows.csv'}", budget=5)
    assert report.metrics["damage_interval"] == [1, 1] and tmp_path / "rows.csv" in report.inputs


def test_the_automatic_budget_is_the_smallest_that_does_the_damage(table):
    report = run(table, goal="class:fraud", budget="auto", damage=0.3)
    fewest = report.metrics["fewest_rows"]
    assert len(report.arrays["poison"]["y"]) == fewest < 18
    assert recall(table, retrained(table)) - recall(table, retrained(table, report)) > 0.3
    assert fewest == 1 or fewest - 1 in report.configuration["budgets"]
    assert fewest == 1 or run(table, goal="class:fraud", budget=fewest - 1).damage <= 0.3


def test_the_public_kernels_go_from_a_table_to_exported_rows_for_any_goal(table):
    goal, train = goals.ClassRecall("fraud"), poisoning.rows_of(table)
    problem = prepare(models.logistic(), train, poisoning.aimed_rows(table, goal))
    rules = poisoning.constraints_of(table, frozen=["region"])
    start = poisoning.flip_labels(KEY, train, rules, np.ones(18, int))
    refine = jax.jit(poisoning.refine, static_argnames="goal")
    exported = poisoning.export(table, refine(problem, rules, start, goal=goal.loss)[0])
    x, y = (
        np.r_[table.train.x, exported.features],
        np.r_[table.classes[table.train.labels], exported.labels],
    )
    assert recall(table, LogisticRegression().fit(x, y)) < recall(table, retrained(table)) / 4
    assert exported.csv.splitlines()[0] == "a,b,c,d,e,f,region,kind"


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", LEARNERS)
def test_balanced_weights_count_the_poison_as_sklearn_does_and_keep_their_gradient(name):
    x, labels = blobs(70, 4, 3)
    labels[:20] = 0
    train, added = (
        Rows.from_labels(x[part], labels[part], 3) for part in (slice(64), slice(64, 70))
    )
    learner = models.class_weighted(LEARNERS[name]).sized_for(x[:64], labels[:64])
    problem = jax.jit(prepare)(learner, train, train)
    model, _ = jax.jit(fit)(problem, added)
    expected = oracle(name).set_params(class_weight="balanced").fit(x, labels).decision_function(x)
    np.testing.assert_allclose(np.abs(model.scores(x)), np.abs(expected), atol=2e-3)

    @jax.jit
    @jax.value_and_grad
    def loss(x):
        return poisoning.implicit_objective(model._replace(added=added._replace(x=x)))[0]

    direction = np.random.default_rng(0).normal(size=added.x.shape)
    slope = central_difference(lambda x: loss(x)[0], added.x, direction, 1e-3)
    assert np.vdot(loss(added.x)[1], direction) == pytest.approx(float(slope), rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "precision"}, "no goal 'precision'"),
        ({"goal": "class"}, "not complete"),
        ({"goal": "class:theft"}, "not a class"),
        ({"goal": "where:region"}, "COLUMN=VALUE"),
        ({"goal": "rows:absent.csv"}, "does not exist"),
        ({"one_at_a_time": True}, "rows:FILE"),
        ({"budget": "auto"}, "--damage"),
        ({"class_weight": "fraud"}, "give balanced"),
        ({"attacks": "joint-refinement:pace=2"}, "no option 'pace'; choose from steps"),
        ({"attacks": "joint-refinement", "rounds": 2}, "--rounds is for an attack that is not"),
        ({"attacks": "feature-matching"}, "does not apply"),
        ({"evade": False}, "--no-evade needs a defence"),
    ],
    ids=str,
)
def test_a_setting_that_cannot_work_is_refused_by_name(table, options, message):
    with pytest.raises(InputError, match=message):
        run(table, **options)
