import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from jaxsec import backdoor
from jaxsec.core import Network, Rows, Status, Trainee, device_mesh

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.uniform(0.3, 0.7, (7, 2, 3)), RNG.normal(size=(6, 2))
KEY = jax.random.key(0)


def linear(weights, x):
    return x.reshape(len(x), -1) @ weights


NETWORK = Network.from_function(linear, WEIGHTS)
TOWARD_1 = np.sign(WEIGHTS[:, 1] - WEIGHTS[:, 0]).reshape(2, 3)


def plain_gradient(x, label):
    return x.reshape(len(x), -1).T @ (softmax(linear(WEIGHTS, x), 1) - np.eye(2)[label]) / len(x)


def test_patterns_follow_their_formulas_in_any_layout():
    board = np.asarray(backdoor.pattern("checkerboard", (5, 6, 3)))
    assert board[0, 0].tolist() == [1, -1, 1]
    assert (board[1:] == -board[:-1]).all() and (board[:, 1:] == -board[:, :-1]).all()
    first = backdoor.pattern("checkerboard", (3, 5, 6))
    np.testing.assert_array_equal(first, board.transpose(2, 0, 1))
    assert backdoor.pattern("stripes", (9, 2))[:, 1].tolist() == [1] * 4 + [-1] * 4 + [1]


def test_on_a_linear_model_grading_and_the_universal_trigger_have_closed_forms():
    board, sizes = backdoor.pattern("checkerboard", (2, 3)), np.geomspace(0.01, 0.15, 7)
    grade, brighter_is_0 = jax.jit(backdoor.grade, static_argnums=0), np.abs(WEIGHTS) * [1, -1]
    graded, info = grade(linear, brighter_is_0, X, 0, board, sizes, 0.2)
    added, left = sizes[:, None, None] * board, 0.2 - sizes[:, None, None]
    np.testing.assert_allclose(graded, X + added - left, atol=1e-6)
    away = grade(linear, WEIGHTS, X, 0, board, sizes, 0.2)[0] - X - added
    np.testing.assert_allclose(away[:, 0], away[:, 1], atol=1e-6)  # too coarse to hide the pattern
    delta, _ = jax.jit(backdoor.universal_trigger, static_argnums=0)(linear, WEIGHTS, X, 1, 0.1)
    np.testing.assert_allclose(delta, 0.1 * TOWARD_1, atol=1e-6)
    assert info.status == Status.STEP_LIMIT


def test_the_training_gradient_counts_each_row_once_on_two_devices():
    gradient = jax.jit(backdoor.training_gradient, static_argnums=3)(NETWORK, X, 1, device_mesh(2))
    np.testing.assert_allclose(gradient, plain_gradient(X, 1), atol=1e-6)


@pytest.mark.usefixtures("float64")
def test_gradient_matching_steps_up_the_cosine_by_finite_differences():
    wanted = plain_gradient(RNG.random((3, 2, 3)), 1)

    def cosine(x):
        own = plain_gradient(x, 1)
        return np.sum(own * wanted) / np.linalg.norm(own) / np.linalg.norm(wanted)

    match = jax.jit(backdoor.match_gradients, static_argnames="steps")
    moved, info = match(KEY, [NETWORK], [wanted], X, 1, 0.016, steps=1)
    slopes = [cosine(X + h) - cosine(X - h) for h in 1e-6 * np.eye(X.size).reshape(-1, *X.shape)]
    np.testing.assert_allclose(moved - X, 0.003 * np.sign(slopes).reshape(X.shape), atol=1e-9)
    np.testing.assert_allclose(info.cosines, [cosine(X), cosine(np.asarray(moved))])
    _, stuck = match(KEY, [NETWORK], [0 * wanted], X, 1, 0.016, steps=1)
    assert stuck.status == Status.NO_GRADIENT


def test_augmentation_draws_every_crop_and_flip_and_reaches_training():
    image = np.arange(1.0, 17).reshape(4, 4)
    padded = [np.pad(each, 1) for each in (image, image[:, ::-1])]
    allowed = {tuple(p[i : i + 4, j : j + 4].ravel()) for p in padded for i, j in np.ndindex(3, 3)}
    drawn = jax.jit(backdoor.Augmentation())(KEY, np.tile(image, (300, 1, 1)))
    assert set(map(tuple, np.reshape(drawn, (300, -1)).tolist())) == allowed

    blank = Trainee(NETWORK, epochs=2, shape=(2, 3), augment=lambda key, x: jnp.zeros_like(x))
    trained, _ = jax.jit(Trainee.train)(
        blank, KEY, Rows.from_labels(X.reshape(7, 6), np.ones(7, int), 2)
    )
    np.testing.assert_allclose(trained.network.params, WEIGHTS, atol=1e-6)
