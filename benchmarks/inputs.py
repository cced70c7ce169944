"""Seeded inputs of any size, and the public data sets that the real figures use."""

import gzip
from pathlib import Path

import numpy as np

MNIST, CIFAR, SENTENCES = "mnist_5_9.npz", "cifar10", "wikitext2_sentences.txt"
FASHION = "fashion-mnist"


def table(rows, features, classes, seed=0):
    """Overlapping classes of correlated features, about as hard at any size."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    hidden = 0.9 * rng.normal(size=(classes, 12))[labels] + rng.normal(size=(rows, 12))
    x = hidden @ rng.normal(size=(12, features)) / 5 + 0.5 * rng.normal(size=(rows, features))
    return x.astype(np.float32), labels


def pictures(count, side, classes=4):
    """Blocky uint8 colour images with noise."""
    x, labels = table(count, 4 * 4 * 3, classes)
    large = x.reshape(count, 4, 4, 3).repeat(side // 4, 1).repeat(side // 4, 2)
    noise = np.random.default_rng(1).normal(0, 8, large.shape)
    return np.clip(128 + 30 * large + noise, 0, 255).astype(np.uint8), labels


def splits(x, y, train, validation, test=None):
    """The arrays of an .npz file, from consecutive rows."""
    ends = [train, train + validation, test and train + validation + test]
    parts = zip(("train", "val", "test"), map(slice, [0, *ends], ends), strict=False)
    return {f"{n}_{part}": a[rows] for part, rows in parts for n, a in (("x", x), ("y", y))}


def fashion_mnist(folder):
    """The first 5,000 training images, the next 2,000 to validate, and all 10,000 test images."""

    def read(part):
        images, labels = (
            np.frombuffer(gzip.decompress(Path(folder, name).read_bytes()), np.uint8, offset=start)
            for name, start in (
                (f"{part}-images-idx3-ubyte.gz", 16),
                (f"{part}-labels-idx1-ubyte.gz", 8),
            )
        )
        return (images.reshape(-1, 784) / 255).astype(np.float32), labels

    x_test, y_test = read("t10k")
    return splits(*read("train"), 5000, 2000) | {"x_test": x_test, "y_test": y_test}


def language_model(folder, records, members, epochs=20):
    """A small GPT-2 that has learnt the first `members` records, as `save_pretrained` saves it."""
    import json

    import jax
    from safetensors.numpy import save_file

    from jaxsec import leakage
    from jaxsec.models import language
    from jaxsec.models.language.checkpoint import stored_modules
    from jaxsec.models.language.families import FAMILIES

    key = jax.random.key(0)
    model = language.create(key, records, vocabulary=512, width=64, context=64)
    model, _ = leakage.fine_tune(key, model, records[:members], epochs=epochs)
    settings = {"model_type": "gpt2", "n_positions": 64, "n_embd": 64, "n_layer": 2, "n_head": 4}
    settings |= {"vocab_size": model.network.sizes()[1], "bos_token_id": 0, "eos_token_id": 0}
    outer, tensors = dict(model.network.params), {}
    for layer, modules in [*enumerate(outer.pop("blocks")), (None, outer)]:
        for module, leaves in modules.items():
            (name,) = stored_modules(FAMILIES["gpt2"], module, layer)
            for leaf, value in leaves.items():
                stored = np.ascontiguousarray(value if layer is None else value.T)
                tensors[f"{name}.{leaf.replace('scale', 'weight')}"] = stored
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(settings))
    model.tokenizer.backend.save(str(folder / "tokenizer.json"))
