import copy

import jax
import numpy as np
import optax
import pytest
import torch
from torch import nn

from jaxsec import data, models
from jaxsec.core import Network, Rows, Trainee
from jaxsec.errors import InputError
from tests.models.torch_modules import ARCHITECTURES, Scripted

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
PICTURES, LABELS = RNG.random((6, 5, 7, 3), np.float32), np.arange(6) % 3
run = jax.jit(Network.run)


def assert_close(ours, theirs, scale=None):
    theirs = theirs.detach().numpy()
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * (scale or np.abs(theirs).max()))


def small_cnn(*middle):
    pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), *middle, *pooled)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_logits_gradients_and_statistics_are_pytorchs(name):
    torch.manual_seed(0)
    build, shape = ARCHITECTURES[name]
    module, x = build(), np.random.default_rng(1).normal(size=(6, *shape)).astype(np.float32)
    network = models.from_torch(module)

    def loss(params, state, x, key):
        activations = network.with_weights(params, state).run(x, key)
        losses = optax.softmax_cross_entropy_with_integer_labels(activations.output, LABELS)
        return losses.mean(), activations

    state = network.state  # inference then uses the statistics that training left
    for key in (KEY, None):
        gradients, ours = jax.jit(jax.grad(loss, (0, 2), has_aux=True))(
            network.params, state, x, key
        )
        state, rows = ours.state, torch.tensor(x, requires_grad=True)
        module.train(key is not None).zero_grad()
        logits = getattr(output := module(rows), "logits", output)
        nn.functional.cross_entropy(logits, torch.tensor(LABELS)).backward()
        assert_close(ours.output, logits)
        assert_close(gradients[1], rows.grad)
        used = {path: p.grad for path, p in module.named_parameters() if p.grad is not None}
        largest = max(float(gradient.abs().max()) for gradient in used.values())
        for path, gradient in used.items():
            assert_close(gradients[0][path], gradient, largest)
        for path, buffer in module.named_buffers():
            if "running" in path:
                assert_close(state[path], buffer, 1 + float(buffer.abs().max()))


@pytest.mark.parametrize("frozen_by", ["requires_grad", "no_grad"])
def test_a_training_step_is_pytorchs_and_spares_frozen_weights(frozen_by):
    def forward(self, x):
        with torch.set_grad_enabled(frozen_by != "no_grad"):
            x = self.frozen(x)
        return self.rest(x)

    frozen = nn.Conv2d(3, 3, 1).requires_grad_(frozen_by == "no_grad")
    module = Scripted(forward, frozen=frozen, rest=small_cnn())
    trainee = Trainee(models.from_torch(module), optax.sgd(0.5), epochs=1, shape=(5, 7, 3))
    rows = Rows.from_labels(PICTURES.reshape(6, -1), LABELS, 3)
    nothing = jax.tree.map(lambda leaf: 0 * leaf[:1], rows)
    trained = jax.jit(Trainee.train)(trainee, KEY, rows, nothing)[0].network

    logits = module(torch.tensor(PICTURES).permute(0, 3, 1, 2))
    nn.functional.cross_entropy(logits, torch.tensor(LABELS)).backward()
    torch.optim.SGD(module.parameters(), 0.5).step()
    for path, weight in (trained.params | trained.state).items():
        assert_close(weight, module.state_dict()[path], 1)


def test_frozen_weights_are_not_statistics():
    frozen = models.from_torch(nn.Linear(4, 3).requires_grad_(False))
    assert frozen.state and not frozen.keeps_statistics((4,))
    assert models.from_torch(nn.BatchNorm1d(4)).keeps_statistics((4,))


def test_features_layouts_and_the_users_module():
    module = small_cnn().double()
    before, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    network, chosen = (models.from_torch(module, layer=layer) for layer in (None, "1"))
    results = [run(network, x).features for x in (PICTURES, PICTURES.transpose(0, 3, 1, 2))]
    inside, alone = run(chosen, PICTURES).features, run(network, PICTURES[:1]).features
    run(network, PICTURES, KEY)
    assert module.training and torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)

    x = torch.tensor(PICTURES).permute(0, 3, 1, 2).double()
    for features in results:
        assert_close(features, module.eval()[:-1](x))
    assert_close(alone, module[:-1](x[:1]))
    assert_close(inside, module[:2](x))  # before the ReLU that works in place


def test_a_trained_module_with_no_convolution_must_say_where_its_channels_are():
    module, x = nn.Sequential(nn.Flatten(), nn.Linear(105, 3)), torch.tensor(PICTURES)
    with pytest.raises(InputError, match="channels_first"):
        models.from_torch(module, shape=(5, 7, 3))
    for first, rows in ((True, x.permute(0, 3, 1, 2)), (False, x)):
        network = models.from_torch(module, channels_first=first)
        assert_close(run(network, PICTURES).output, module(rows))


def test_dropout_follows_the_key():
    module = Scripted(
        lambda self, x: self.each(x) + 4 * self.whole(x),
        each=nn.Dropout(0.75),
        whole=nn.Dropout2d(),
    )
    network, x = models.from_torch(module), np.ones((50, 3, 6, 6), np.float32)
    first, again, other = (run(network, x, jax.random.key(seed)).output for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any() and (run(network, x).output == 5).all()
    assert abs(np.mean(first % 8 == 4) - 0.25) < 0.03 and 0.3 < np.mean(first >= 8) < 0.7
    assert not np.ptp(np.asarray(first) // 8, axis=(2, 3)).any()


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: torch.fft.rfft(x).real, "operation _fft_r2c"),
        (lambda self, x: x.sort()[0] if self.training else x, "operation sort"),
        (lambda self, x: x if x.sum() > 0 else -x, "branches on a tensor's value"),
        (lambda self, x: torch.tensor(x.detach().numpy()), "cannot export"),
        (lambda self, x: (x, x), "returns a tuple"),
        (lambda self, x: x @ torch.ones(9, 9), r"fails on rows of shape \(4,\)"),
    ],
)
def test_what_cannot_run_is_refused_by_name(forward, message, capfd):
    with pytest.raises(InputError, match=message):
        models.from_torch(Scripted(forward), shape=(4,))
    assert capfd.readouterr() == ("", "")


def test_a_factory_is_untrained_where_its_weights_change_from_call_to_call(tmp_path):
    path, dataset = tmp_path / "mine.py", data.from_arrays(RNG.random((18, 8)), [0, 1, 2] * 6)
    path.write_text(
        "import torch\n"
        "def fresh(shape, classes):\n"
        "    layer = torch.nn.Linear(shape[0], classes)\n"
        "    torch.nn.init.orthogonal_(layer.weight)\n"
        "    return layer\n"
        "saved = torch.nn.Linear(8, 8)\n"
        "def trained(): return saved\n"
        "def new_head(): return torch.nn.Sequential(saved, fresh((8,), 3))\n"
    )
    fresh, trained, new_head = (
        models.from_factory(f"{path}:{name}", dataset) for name in ("fresh", "trained", "new_head")
    )
    assert fresh.params is None and trained.init is None and new_head.params and new_head.init
    keys = jax.vmap(jax.random.key)(np.array([0, 0, 1]))
    first, again, other = jax.jit(jax.vmap(fresh.init, (0, None)))(keys, None)[0]["weight"]
    assert (first == again).all() and (first != other).all()
    np.testing.assert_allclose(other @ other.T, np.eye(3), atol=1e-5)
