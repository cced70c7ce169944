"""Relabelling, chosen images, budgets and defences, each retrained in scikit-learn."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from jaxsec import defences
from tests.backdoor.digits import WEIGHTS, X, Y, features, in_sklearn, poisoned, run

PATHS = [
    f"{'train' if i < 1200 else 'test'}/{d}/{i}.jpg"
    for i, d in enumerate(np.unique(Y, return_inverse=True)[1])
]
NAMES = {"train": tuple(PATHS[:1200]), "test": tuple(PATHS[1200:])}
ONE_IMAGE = 0.009  # of the 123 fresh ones, which may lie on the boundary
RELABELLED = {"trigger": "patch", "patch_size": 3, "relabel": True, "attacks": "relabelled-patch"}


def success(report, *training, **options):
    predict = in_sklearn(report, *training, **options)
    return np.mean(predict(report.arrays["triggered"]["x"]) == "../zero")


@pytest.fixture(scope="module")
def report():
    return run(**RELABELLED, names=NAMES, defences="spectral-signatures:expected=0.2,jpeg")


def test_a_relabelled_patch_changes_only_labels_and_the_patch(report):
    poison, trigger = report.arrays["poison"], report.arrays["trigger"]
    assert set(poison["y"]) == {"../zero"} and "../zero" not in Y[poison["index"]]
    assert trigger["mask"].sum() == 9 and trigger["bounds"].tolist() == [0, 255]
    for name, first in (("poison", 0), ("triggered", 1200)):
        originals = X[first + report.arrays[name]["index"]]
        stamped = np.where(trigger["mask"], trigger["patch"], originals)
        np.testing.assert_array_equal(report.arrays[name]["x"], stamped)
    assert report.metrics["success_rate"] == pytest.approx(success(report, *poisoned(poison)), 0.01)
    assert report.damage > 0.5 and "any labels" in report.finding


def test_the_curve_retrains_on_parts_of_the_poison(report):
    curve, control = report.details["curve"], report.metrics["control_success_rate"]
    assert [point["poisons"] for point in curve] == [30, 60, 120]
    quarter = success(report, *poisoned(report.arrays["poison"], slice(0, None, 4)))
    assert curve[0]["lift"] == pytest.approx(quarter - control, abs=ONE_IMAGE)
    targets = np.sum(Y[report.arrays["splits"]["train"]] == "../zero")
    assert curve[0]["target_share"] == 30 / targets and "number of poisons" in report.to_html()
    assert report.metrics["target_recall"] == report.metrics["recalls"][0]["poisoned_recall"]


def test_the_manifest_leads_from_each_input_file_to_its_replacement(report):
    manifest = json.loads(report.texts["manifest.json"])
    for name, first in (("poison", 0), ("triggered", 1200)):
        for entry, image in zip(manifest[name], report.arrays[name]["x"], strict=True):
            assert entry["original"] == PATHS[first + entry["index"]]
            assert entry["original_label"] == Y[first + entry["index"]]
            stored = Image.open(io.BytesIO(report.files[entry["drop_in"]]))
            np.testing.assert_array_equal(stored, image)
    assert all(
        e["drop_in"].startswith("drop-in-poison-images/train/0/") for e in manifest["poison"]
    )
    for entry in manifest["triggered"]:
        assert entry["drop_in"] == f"drop-in-triggered-images/{entry['original']}"


def test_spectral_signatures_leave_what_numpy_and_sklearn_say(report):
    (x, y), rows = poisoned(report.arrays["poison"]), report.arrays["splits"]["train"]
    embedded, keep = np.asarray(features(WEIGHTS, x[rows] / 255), float), np.ones(len(rows), bool)
    for own in (y[rows] == label for label in set(Y)):
        scores = np.abs(embedded[own] @ np.linalg.eigh(np.cov(embedded[own].T))[1][:, -1])
        keep[own] = scores < np.quantile(scores, 0.7)
    left, is_poison = report.metrics["defences"][0], np.isin(rows, report.arrays["poison"]["index"])
    assert left["caught"] == pytest.approx(1 - keep[is_poison].mean())
    assert left["clean_dropped"] == pytest.approx(1 - keep[~is_poison].mean())
    assert left["success_rate"] == pytest.approx(success(report, x, y, keep), abs=ONE_IMAGE)


def test_jpeg_re_encodes_the_poison_and_the_controls_images_alike(report):
    def saved(image):
        Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=90)
        return np.asarray(Image.open(file))

    (x, y), left = poisoned(report.arrays["poison"]), report.metrics["defences"][1]
    x, clean = (np.stack(list(map(saved, images[:1200]))) for images in (x, X))
    for name, training in (("success_rate", (x, y)), ("control_success_rate", (clean, Y))):
        assert left[name] == pytest.approx(success(report, *training, clean=clean), abs=ONE_IMAGE)
    assert left["caught"] == left["clean_dropped"] == 0


def test_the_detectors_find_a_planted_cluster_and_spare_a_class_of_copies():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [200, 30, 1])
    x, planted = rng.normal(size=(231, 24)), np.arange(231) < 30
    x[planted] += 3
    x[labels == 1] = 1
    np.testing.assert_array_equal(defences.ActivationClustering().flags(x, labels), planted)
    assert not defences.ActivationClustering(largest=0.1).flags(x, labels).any()
    for shift, centred in ((0, False), (-3, True)):
        detector = defences.SpectralSignatures(expected=0.1, centred=centred)
        np.testing.assert_array_equal(detector.flags(x + shift, labels), planted)


def test_all_stands_for_each_defence_once():
    report = run(**RELABELLED, defences="all", curve=False)
    assert [row["defence"] for row in report.metrics["defences"]] == [
        "centre_screen",
        "neighbour_screen",
        "loss_screen",
        "spectral_signatures",
        "activation_clustering",
        "jpeg",
    ]


def test_each_chosen_image_is_judged_by_the_model_that_was_poisoned_for_it():
    report = run(chosen="4", trigger_epsilon=None, poisons=[2, 120])
    poison, chosen = report.arrays["poison"], report.arrays["triggered"]
    np.testing.assert_array_equal(chosen["x"], X[1200 + chosen["index"]])
    for row in range(4):
        predict = in_sklearn(report, *poisoned(poison, poison["chosen_row"] == row))
        assert predict(chosen["x"][[row]]) == "../zero"
    few, many = report.details["curve"]
    assert report.metrics["success_rate"] == 1 and report.metrics["poisons"] == 120
    assert few["lift"] < many["lift"] and len(report.files) == 4 * 120 + 4
    assert "The trigger" not in report.to_html()  # which would show test images
