"""One made-up table, and ways to compare what is read from it."""

import numpy as np
import pandas as pd

from jaxsec import data

ROWS = 120


def customers(rows=ROWS, **first):
    """Columns given by name go in front of the usual four."""
    rng = np.random.default_rng(0)
    usual = {
        "age": rng.integers(18, 80, rows),
        "income": rng.normal(50, 15, rows).round(2),
        "city": rng.choice(["Paris", "Zürich", "Oslo"], rows),
        "churned": rng.integers(2, size=rows),
    }
    return pd.DataFrame(first | usual)


def as_csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def load(path, content=None, regression=False, **options):
    """Unstandardised, so that features can be compared with the cells."""
    if content is not None:
        content = as_csv(content) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    table = data.TableOptions(**{"standardize": False} | options)
    return data.load(path, table=table, regression=regression)


def in_order(dataset):
    """The features and label values of all rows, as the input orders them."""
    splits = dataset.train, dataset.validation, dataset.test
    x, labels, position = map(np.concatenate, zip(*splits, strict=True))
    order = np.argsort(position)
    return x[order], (dataset.classes[labels] if len(dataset.classes) else labels)[order]


def encoded(frame):
    """pandas' own encoding of a table whose label is last."""
    parts = [pd.get_dummies(frame[[name]]) for name in frame.columns[:-1]]
    return pd.concat(parts, axis=1).to_numpy(float), frame.iloc[:, -1].to_numpy()


def assert_reads_as(dataset, frame):
    (x, labels), (true_x, true_labels) = in_order(dataset), encoded(frame)
    np.testing.assert_allclose(x, true_x, rtol=1e-12)
    assert labels.tolist() == true_labels.tolist()


def exported(dataset, count=20, blend=0.0):
    """Training rows as poison, each moved by `blend` towards another."""
    x, labels, position = (array[:count] for array in dataset.train)
    labels = dataset.classes[labels] if len(dataset.classes) else labels
    return dataset.codec.export(x + blend * (x[::-1] - x), labels, position)
