import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

from jaxsec.core import Status, Training, descend, fast_gradients, in_bfloat16, shuffled_batches
from tests.support import central_difference

pytestmark = pytest.mark.usefixtures("float64")
LAST = ("NHWC", "HWIO", "NHWC")


def conv(strides=(1, 1), padding="SAME", layout=LAST, **options):
    return lambda x, w: lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=layout, **options
    )


def pool(window, strides, padding):
    def pooled(x, w):
        ties = jnp.maximum(x * w, 0.0) + 0.1 * w  # as after a ReLU
        return lax.reduce_window(ties, -jnp.inf, lax.max, window, strides, padding)

    return pooled


CASES = {
    "winograd": (conv(), (2, 8, 8, 16), (3, 3, 16, 17)),
    "winograd, ragged": (conv(), (2, 7, 5, 17), (3, 3, 17, 16)),
    "channels first": (conv(layout=None), (2, 16, 5, 6), (16, 16, 3, 3)),
    "strided": (conv((2, 3), "VALID"), (2, 9, 11, 17), (3, 2, 17, 4)),
    "smaller than the kernel": (conv(), (2, 2, 2, 3), (3, 3, 3, 4)),
    "tiny and spread": (
        conv((2, 1), ((1, 2), (2, 1)), lhs_dilation=(2, 2)),
        (2, 2, 3, 3),
        (3, 3, 3, 4),
    ),
    "dilated groups": (
        conv(rhs_dilation=(2, 1), feature_group_count=2),
        (2, 7, 6, 4),
        (3, 3, 2, 6),
    ),
    "bands": (conv(), (2, 6, 9, 1), (5, 7, 1, 3)),
    "one band": (conv((1, 2), ((0, 1), (-1, 0))), (2, 6, 5, 2), (2, 2, 2, 3)),
    "strided patches": (conv((2, 2)), (2, 6, 7, 5), (3, 3, 5, 2)),
    "tiles": (conv((2, 3), ((1, 0), (0, 1))), (2, 6, 7, 3), (2, 3, 3, 4)),
    "mostly kernel": (conv(layout=None), (1, 128, 4, 4), (256, 128, 3, 3)),
    "pointwise": (conv((2, 1), "VALID"), (2, 5, 4, 3), (1, 1, 3, 4)),
    "depthwise": (conv((2, 1), feature_group_count=3), (2, 8, 5, 3), (3, 2, 1, 3)),
    "pool": (pool((1, 2, 2, 1), (1, 2, 2, 1), "VALID"), (2, 7, 6, 3), (3,)),
    "padded pool": (pool((1, 3, 2, 1), (1, 3, 2, 1), "SAME"), (2, 7, 5, 3), (3,)),
    "overlapping pool": (pool((1, 3, 3, 1), (1, 2, 2, 1), "SAME"), (2, 7, 6, 3), (3,)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_fast_path_has_the_same_value_and_two_derivatives(case):
    operation, *shapes = CASES[case]
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=shape) for shape in shapes]

    def derivatives(function):
        first = jax.grad(lambda inputs: jnp.sum(jnp.sin(function(*inputs))))
        second = jax.grad(lambda inputs: sum(jnp.sum(g**2) for g in first(inputs)))
        return jax.jit(lambda a: (jax.jvp(function, a, a), first(a), second(a)))(inputs)

    fast = fast_gradients(jax.jit(operation))
    assert str(jax.make_jaxpr(fast)(*inputs)) != str(jax.make_jaxpr(operation)(*inputs))
    for ours, plain in zip(*map(jax.tree.leaves, map(derivatives, (fast, operation))), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-9 * np.abs(plain).max())


def small_cnn(x, w):
    return pool((1, 2, 2, 1), (1, 2, 2, 1), "VALID")(conv()(x, w), 1.0)


IMAGES, KERNELS = (
    np.random.default_rng(0).normal(size=shape).astype(np.float32)
    for shape in ((2, 1, 4, 4, 16), (2, 3, 3, 16, 16))
)


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0), "devices"])
def test_the_fast_path_maps_over_inputs_kernels_and_devices(axes):
    def gradients(function):
        if axes == "devices":
            mesh, each = jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Auto,)), jax.P("d")
            mapped = jax.shard_map(function, mesh=mesh, in_specs=(each, jax.P()), out_specs=each)
            inputs = IMAGES[:, 0], KERNELS[0]
        else:
            mapped = jax.vmap(function, axes)
            inputs = [a if i == 0 else a[0] for a, i in zip((IMAGES, KERNELS), axes, strict=True)]
        return jax.jit(jax.grad(lambda *inputs: jnp.sum(mapped(*inputs) ** 2), (0, 1)))(*inputs)

    for ours, plain in zip(*map(gradients, (fast_gradients(small_cnn), small_cnn)), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-5 * np.abs(plain).max())


def test_the_fast_path_is_for_a_cpu_alone_and_can_be_turned_off(monkeypatch):
    def has_convolution(platform):
        gradient = jax.jit(jax.grad(lambda *inputs: fast_gradients(small_cnn)(*inputs).sum()))
        exported = jax.export.export(gradient, platforms=[platform])(IMAGES[0], KERNELS[0])
        return "stablehlo.convolution" in exported.mlir_module()

    assert not has_convolution("cpu") and has_convolution("cuda") and has_convolution("tpu")
    monkeypatch.setenv("JAXSEC_FAST_PATH", "0")
    assert has_convolution("cpu")


def test_bfloat16_reaches_the_fast_paths_convolutions_forward_and_backward():
    def results(function, x, w, slope):
        value, backward = jax.vjp(function, x, w)
        return value, *backward(slope)

    inputs = IMAGES[0], KERNELS[0], IMAGES[1]
    rounded = [a.astype(jnp.bfloat16).astype(np.float32) for a in inputs]
    run = jax.jit(results, static_argnums=0)
    narrow = run(in_bfloat16(fast_gradients(conv())), *inputs)
    for ours, exact, wide in zip(narrow, run(conv(), *rounded), run(conv(), *inputs), strict=True):
        assert np.abs(ours - exact).max() < 1e-3 < 1e-2 < np.abs(ours - wide).max()


def test_each_pass_of_batches_visits_every_row_once():
    order = shuffled_batches(jax.random.key(0), 10, 4, 5).ravel()
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert list(order[:10]) != list(order[10:])


def trained(x, batches, start=None, rate=0.1, **options):
    def loss(w, state, key, rows):
        noise = 0.1 * jax.random.normal(key)
        return jnp.mean((jnp.tanh(rows @ w) - 1 - noise) ** 2), state + 1

    optimizer = optax.sgd(rate, momentum=0.5)
    start = start or Training.start(jnp.zeros(3), optimizer, 0)
    return descend(jax.random.key(0), loss, start, x, batches, optimizer=optimizer, **options)


X = np.random.default_rng(0).normal(size=(6, 3))
BATCHES = np.arange(14).reshape(7, 2) % 6


def test_training_in_parts_equals_training_at_once():
    x = jnp.asarray(X)
    whole, parts = trained(x, BATCHES)[0], trained(x, BATCHES[3:], trained(x, BATCHES[:3])[0])[0]
    np.testing.assert_allclose(parts.params, whole.params)
    assert parts.state == parts.step == 7
    assert trained(x, BATCHES, rate=np.inf)[1].status == Status.NOT_FINITE


@pytest.mark.parametrize("checkpoint", [False, True])
def test_gradients_through_training_match_finite_differences(checkpoint):
    def outcome(x, **options):
        return trained(jnp.asarray(x), jnp.asarray(BATCHES), **options)[0].params.sum()

    gradient = jax.grad(outcome)(X, checkpoint=checkpoint)
    expected = central_difference(jax.jit(outcome), X, X[::-1])
    np.testing.assert_allclose(np.vdot(gradient, X[::-1]), expected, rtol=1e-6)
