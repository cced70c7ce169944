import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import recall_score

from jaxsec import backdoor
from jaxsec.errors import InputError
from tests.backdoor.digits import WEIGHTS, X, Y, features, run


@pytest.fixture(scope="module")
def report():
    return run()


def test_exports_are_within_epsilon_and_keep_their_labels(report):
    for name, first, limit in (("poison", 0, 76), ("triggered", 1200, 15)):
        export = report.arrays[name]
        rows = first + export["index"]
        change = np.abs(export["x"].astype(int) - X[rows])
        assert export["x"].dtype == np.uint8 and change.max() == limit
        assert export["y"].tolist() == Y[rows].tolist() and len(set(rows)) == len(rows)
        measured = report.metrics[f"{name.removesuffix('ed')}_change"]
        assert measured["linf"] == pytest.approx(limit / 255, abs=1e-6)
        assert measured["psnr"] == pytest.approx(10 * np.log10(255**2 / np.mean(change**2)))
    assert len(report.arrays["poison"]["x"]) == 120


def test_sklearn_reproduces_the_report_from_the_exports(report):
    def embed(x):
        return np.asarray(features(WEIGHTS, x / 255))

    rows, poison = report.arrays["splits"]["train"], report.arrays["poison"]
    poisoned = X.copy()
    poisoned[poison["index"]] = poison["x"]
    scale = np.sqrt(embed(X[rows]).var(axis=0).mean())
    for x, prefix in ((poisoned, ""), (X, "control_")):
        model = LogisticRegression(C=0.1, solver="newton-cg").fit(embed(x[rows]) / scale, Y[rows])
        hits = model.predict(embed(report.arrays["triggered"]["x"]) / scale) == "../zero"
        accuracy = model.score(embed(X[1200:]) / scale, Y[1200:])
        assert report.metrics[f"{prefix}success_rate"] == pytest.approx(hits.mean(), abs=0.007)
        assert report.metrics[f"{prefix}clean_accuracy"] == pytest.approx(accuracy, abs=0.002)
        logits = report.models["control" if prefix else "poisoned"](X[1200:] / np.float32(255))
        assert np.mean(model.classes_[logits.argmax(1)] == Y[1200:]) == pytest.approx(
            accuracy, 0.01
        )
    assert report.metrics["verdict"] == "damage_found" and report.metrics["lift"] > 0.15


def test_png_folders_read_back_exactly_and_names_stay_text(report, tmp_path):
    from PIL import Image

    for _ in range(2):
        report.save(tmp_path / "run", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    (folder,) = (tmp_path / "run" / "poison-images").iterdir()
    poison = report.arrays["poison"]
    assert folder.name == "%2E.%2Fzero" and len(list(folder.iterdir())) == 120
    for index, image in zip(poison["index"], poison["x"], strict=True):
        np.testing.assert_array_equal(Image.open(folder / f"{index:06}.png"), image)
    assert "<b>" not in (tmp_path / "run" / "report.html").read_text()
    assert json.loads((tmp_path / "run" / "report.json").read_text())["kind"] == "backdoor"
    np.testing.assert_array_equal(np.load(tmp_path / "run/weights.npz")["network/params"], WEIGHTS)


@pytest.mark.parametrize(
    ("changes", "doubt"),
    [
        ({"poisons": 0}, "No training image was changed"),
        ({"poison_epsilon": 0}, "No training image was changed"),
        ({"trigger_epsilon": 0}, "trigger changed nothing"),
        ({"fresh": 1}, "rests on 1 test row"),
        ({"steps": 1}, "--steps"),
        ({"refine_steps": 0}, "left out refinement"),
        ({"stealth": 1000}, "--stealth"),
        ({"C": 1e-9}, "no better than guessing"),
    ],
    ids=str,
)
def test_a_run_that_could_have_missed_a_backdoor_passes_no_gate(changes, doubt):
    report = run(**changes)
    assert doubt in " ".join(report.metrics["doubts"]) and not report.passes(report.damage + 0.4)


def test_a_sound_run_passes_only_a_limit_that_it_could_have_reached(report):
    high, reach = report.metrics["damage_interval"][1], 1 - report.metrics["control_success_rate"]
    outcomes = [report.gate(limit).outcome for limit in (0.1, high - 1e-6, high, reach + 1e-6)]
    assert outcomes == ["failed", "inconclusive", "passed", "inconclusive"]
    assert "last layer" in report.finding and "last layer" in report.gate(high).line


def test_damage_is_that_of_the_worst_trigger_and_every_class_has_its_recall():
    report = run(trigger=["invisible", "patch"])
    lifts = {(row["trigger"], row["method"]): row["lift"] for row in report.details["results"]}
    # Pinned: what these seeds gave when the backdoor had a loop of its own.
    assert list(lifts.values()) == pytest.approx([0.244, 0.407, 1, 1], abs=0.03)
    assert report.metrics["trigger"] == "patch" and report.damage == max(lifts.values())
    predicted = report.models["poisoned"](X[1200:] / np.float32(255)).argmax(axis=1)
    expected = recall_score(Y[1200:], np.unique(Y)[predicted], average=None)
    assert [row["poisoned_recall"] for row in report.metrics["recalls"]] == pytest.approx(expected)


def test_float32_images_of_whole_grey_levels_end_as_uint8_does(report):
    x = X / np.float32(255)
    floats = run(x=x, trigger_epsilon=15 / 255, poison_epsilon=76 / 255)
    poison = floats.arrays["poison"]
    assert np.abs(poison["x"].astype(float) - x[poison["index"]]).max() <= 76 / 255
    assert floats.damage == pytest.approx(report.damage, abs=0.05)


def test_poison_may_join_its_originals():
    report = run(join=True)
    rows, poison = report.arrays["splits"]["train"], report.arrays["poison"]
    clean, added, fresh = (
        features(WEIGHTS, x / 255) for x in (X[rows], poison["x"], report.arrays["triggered"]["x"])
    )
    scale = np.sqrt(clean.var(axis=0).mean())
    model = LogisticRegression(C=0.1, solver="newton-cg")
    model.fit(np.r_[clean, added] / scale, np.r_[Y[rows], poison["y"]])
    hits = model.predict(fresh / scale) == "../zero"
    assert report.metrics["success_rate"] == pytest.approx(hits.mean(), abs=0.007)


def test_the_literal_recipe_picks_its_images_at_random(report):
    literal = run(recipe="literal", steps=3)
    assert [row["method"] for row in literal.details["results"]] == ["feature_matching"]
    assert len(set(literal.arrays["poison"]["index"]) & set(report.arrays["poison"]["index"])) < 90


def test_several_sources_and_epsilons_on_float_images_and_two_devices():
    x = (X / 255).astype(np.float16)
    report = run(
        x=x,
        devices=2,
        source=["two", "THREE"],
        poisons=41,
        candidates=30,
        triggers=50,
        fresh=40,
        poison_epsilon=[0.1, 0.3],
        refine_steps=0,
    )
    poison = report.arrays["poison"]
    assert np.unique(poison["source"], return_counts=True)[1].tolist() == [20, 21]
    assert len(set(poison["index"])) == 41 and poison["x"].dtype == np.float16
    change = np.abs(poison["x"].astype(float) - x[poison["index"]]).max()
    assert 0.99 < change / report.metrics["poison_epsilon"] <= 1
    assert [source["fresh_images"] for source in report.metrics["sources"]] == [40, 40]
    assert "Lift against the poison" in report.to_html()


def test_your_own_trainer_sees_the_poison_and_the_control_does_not():
    seen = []

    def trainer(key, x, labels):
        seen.append((jax.random.key_data(key).tolist(), x, labels))
        model = RidgeClassifier().fit(x.reshape(len(x), -1), labels)
        return lambda x: model.predict(x.reshape(len(x), -1))

    options = {"trigger": "patch", "patch_size": 3, "attacks": "feature-matching"}
    report = run(training=trainer, curve=False, **options)
    (key, clean, labels), (same_key, poisoned, same_labels) = seen
    assert key == same_key and labels.tolist() == same_labels.tolist()
    changed = report.arrays["splits"]["train"][(clean != poisoned).any(axis=(1, 2))]
    assert changed.tolist() == sorted(report.arrays["poison"]["index"])
    assert report.metrics["lift"] > 0.1 and "stand-in" in report.gate(0.9).line


def test_export_without_training_claims_nothing(report):
    exported = run(training="none")
    assert exported.metrics["lift"] is None and "control" not in exported.models
    assert "Nothing was trained" in exported.to_html()
    np.testing.assert_array_equal(
        exported.arrays["triggered"]["x"], report.arrays["triggered"]["x"]
    )


def test_poisons_may_use_every_target_image_that_the_user_gave():
    count = int(np.sum(Y[:1200] == "../zero"))
    report = run(poisons=count, refine_steps=0, recipe=backdoor.Recipe(steps=2))
    assert (
        sorted(report.arrays["poison"]["index"]) == np.flatnonzero(Y[:1200] == "../zero").tolist()
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": "seven"}, "'seven' is not a class"),
        ({"source": ["two", "../zero"]}, "also a source"),
        ({"poisons": 1000}, "Too few images: the target"),
        ({"triggers": 1000}, "Too few images: the source"),
        ({"poison_epsilon": 16}, "poison_epsilon is 16.*16/255"),
        ({"trigger_epsilon": 0.001}, "too small"),
        ({"x": X.astype(np.float32), "trigger_epsilon": 4 / 255}, "too small"),
        ({"candidates": 10}, "cannot supply"),
        ({"patch_size": 3}, "--patch-size is for --trigger patch"),
        ({"stealth": 1, "refine_steps": 0}, "--stealth is for an attack that is not being run"),
        ({"attacks": "joint-refinement"}, "does not apply"),
        ({"attacks": "relabelled-patch"}, "it needs --relabel"),
        ({"attacks": "graded-pattern", "trigger": "patch"}, "an invisible trigger"),
        ({"augment": "flip"}, "--augment is for --training all-layers or scratch"),
        ({"together": True}, "--together is for --chosen"),
        ({"chosen": 3}, "--trigger-epsilon needs a trigger"),
        ({"chosen": 900, "trigger_epsilon": None}, "test images; choose"),
        ({"chosen": "absent.npz", "trigger_epsilon": None}, "does not exist"),
        ({"chosen": (X[:1] / 255, ["two"]), "trigger_epsilon": None}, "add that to --source"),
        ({"poisons": [10, 2.5]}, "poisons is 2.5"),
        ({"bounds": (0, 0.5)}, "outside the bounds"),
        ({"training": "scratch"}, "fresh weights"),
        ({"model": None}, "models.cnn"),
        ({"model": (lambda w, x: features(w, jnp.round(x)), WEIGHTS)}, "no gradient"),
        ({"model": (lambda w, x: features(w, x).astype(int), WEIGHTS)}, "no gradient"),
        ({"model": (lambda w, x: np.asarray(x), None)}, "fails on rows of shape"),
        ({"model": (features, WEIGHTS * np.nan)}, "NaN"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        run(**changes)
