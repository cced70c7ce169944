import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx
from safetensors.numpy import save_file
from scipy.signal import correlate

from jaxsec import data, models
from jaxsec.core import Network
from jaxsec.errors import InputError

X = np.random.default_rng(0).random((6, 5)).astype(np.float32) + 1
KEY = jax.random.key(0)
features = jax.jit(Network.features)


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.first, self.norm = nnx.Linear(5, 8, rngs=rngs), nnx.BatchNorm(8, rngs=rngs)
        self.drop, self.last = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(8, 3, rngs=rngs)

    def __call__(self, x):
        return self.last(self.drop(nnx.relu(self.norm(self.first(x)))))


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x):  # stuck in training mode
        x = nn.BatchNorm(use_running_average=False)(nn.Dense(8, name="first")(x))
        return nn.Dense(3)(nn.Dropout(0.5, deterministic=False)(nn.relu(x)))


def adapted(kind, **options):
    if kind == "nnx":
        module = Nnx(nnx.Rngs(0))
        return models.from_nnx(module, **options), module.first.kernel[...]
    variables = Linen().init(KEY, X)
    return models.from_linen(Linen(), variables, **options), variables["params"]["first"]["kernel"]


@pytest.mark.parametrize("kind", ["nnx", "linen"])
def test_features_are_in_inference_mode_at_the_chosen_layer(kind):
    network, kernel = adapted(kind)
    np.testing.assert_allclose(features(network, X), np.maximum(X @ kernel, 0), atol=1e-4)
    np.testing.assert_allclose(features(adapted(kind, layer="first")[0], X), X @ kernel, atol=1e-5)
    assert features(adapted(kind, has_head=False)[0], X).shape == (6, 3)
    with pytest.raises(InputError, match=r"no layer 'second'.*first"):
        features(adapted(kind, layer="second")[0], X)


@pytest.mark.parametrize("kind", ["nnx", "linen"])
def test_a_key_turns_on_dropout_and_batch_statistics(kind):
    network, run = adapted(kind)[0], jax.jit(Network.run)
    first, again, other = (run(network, X, jax.random.key(seed)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.output, again.output)
    assert not np.allclose(first.output, other.output)
    before, inferred, trained = (
        np.concatenate(jax.tree.leaves(state))
        for state in (network.state, run(network, X).state, first.state)
    )
    assert (before == inferred).all() and not np.allclose(before, trained)
    assert network.keeps_statistics((5,))


def test_the_callers_module_is_left_as_it_was():
    module = Nnx(nnx.Rngs(0))
    models.from_nnx(module).run(jnp.asarray(X), KEY)
    assert type(module.first) is nnx.Linear and not module.drop.deterministic
    assert not module.norm.mean[...].any() and module.drop.rngs.count[...] == 0


@pytest.mark.parametrize("shape", [(9, 6), (9, 6, 3), (3, 9, 6), (64,), (40, 70, 1)])
def test_the_cnn_takes_grey_oblong_and_channels_first_images(shape):
    x = np.random.default_rng(0).random((20, *shape)).astype(np.float32)
    network = models.cnn(data.from_arrays(x, [0, 1] * 10))
    shapes = jax.eval_shape(lambda: network.with_weights(*network.init(KEY, x)).run(x))
    assert shapes.output.shape == (20, 2) and shapes.features.shape == (20, 256)


def test_a_factory_may_return_each_kind_of_model(tmp_path):
    path, dataset = tmp_path / "mine.py", data.from_arrays(np.tile(X, (3, 1)), [0, 1, 2] * 6)
    path.write_text(
        "from flax import linen, nnx\n"
        "def fresh(shape, classes, rngs): return nnx.Linear(shape[0], classes, rngs=rngs)\n"
        "def trained(): return fresh((5,), 3, nnx.Rngs(0))\n"
        "def linen_module(classes): return linen.Dense(classes)\n"
        "def function(): return (lambda scale, x: scale * x), 2.0\n"
        "def nothing(): pass\n"
        "def estimator(): return type('Trees', (), {'fit': 0, 'predict': 0})()\n"
        "def needy(width): pass\n"
    )

    def load(name):
        return models.from_factory(f"{path}:{name}", dataset)

    for network in map(load, ("fresh", "linen_module")):
        first, second = (jax.tree.leaves(network.init(jax.random.key(s), X))[1] for s in (0, 1))
        assert network.params is None and first.shape == (5, 3) and (first != second).all()
    assert load("trained").run(X).output.shape == (6, 3)
    np.testing.assert_array_equal(features(load("function"), X), 2 * X)
    refused = {"nothing": "NoneType", "needy": "width", "absent": "Cannot load"}
    for name, message in (refused | {"estimator": "jaxsec poison"}).items():
        with pytest.raises(InputError, match=message):
            load(name)


def tiny_resnet(folder, sides, architecture="resnet18"):
    """Saves random weights under timm's names, and returns a plain NumPy reading of them."""
    rng, tensors = np.random.default_rng(0), {}

    def layer(x, conv, norm, channels, side, stride):
        kernel = tensors.setdefault(
            f"{conv}.weight", rng.normal(size=(channels, len(x), side, side)) / side / 2
        )
        scale, shift, mean, variance = (
            tensors.setdefault(f"{norm}.{name}", rng.random(channels) + 0.5)[:, None, None]
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        x = np.pad(x, [(0, 0), *[(side // 2, side // 2)] * 2])
        x = np.stack([correlate(x, k, "valid")[0, ::stride, ::stride] for k in kernel])
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + shift

    def forward(image):
        x = np.maximum(layer((image - 0.4) / 0.2, "conv1", "bn1", 4, 7, 2), 0)
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)
        )
        x = windows[:, ::2, ::2].max(axis=(3, 4))
        for stage in range(1, 5):
            name, y, stride = f"layer{stage}.0", x, min(stage, 2)
            for index, side in enumerate(sides, 1):
                step = stride if index == sides.index(3) + 1 else 1
                y = layer(
                    np.maximum(y, 0),
                    f"{name}.conv{index}",
                    f"{name}.bn{index}",
                    3 + stage,
                    side,
                    step,
                )
            if stage > 1:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 3 + stage, 1, stride)
            x = np.maximum(x + y, 0)
        return x.mean(axis=(1, 2))

    forward(np.zeros((3, 40, 40)))
    save_file({k: v.astype(np.float32) for k, v in tensors.items()}, folder / "model.safetensors")
    settings = {"input_size": [3, 40, 40], "crop_pct": 1.0, "interpolation": "bicubic"}
    settings |= {"mean": [0.4] * 3, "std": [0.2] * 3}
    config = {"architecture": architecture, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    return forward


@pytest.mark.parametrize("sides", [(3, 3), (1, 3, 1)])
def test_the_resnet_matches_a_numpy_reading_of_its_weights(tmp_path, sides):
    expected = tiny_resnet(tmp_path, sides)
    network, images = models.resnet(tmp_path), np.random.default_rng(1).random((2, 3, 40, 40))
    np.testing.assert_allclose(features(network, images), list(map(expected, images)), atol=1e-4)
    small_grey = np.full((1, 10, 16), 0.7)
    np.testing.assert_allclose(
        features(network, small_grey)[0], expected(np.full((3, 40, 40), 0.7)), atol=1e-4
    )


def test_other_architectures_are_refused(tmp_path):
    tiny_resnet(tmp_path, (3, 3), "resnet18d")
    with pytest.raises(InputError, match="resnet18d"):
        models.resnet(tmp_path)
