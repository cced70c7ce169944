"""The kernels of `jaxsec.core`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.inputs import pictures, table
from benchmarks.kernels import Case
from jaxsec import core, models
from jaxsec.models.networks import CNN

KEY, STEPS = jax.random.key(0), 50


def ended(result):
    return {"status": core.Status(int(np.max(result[1].status))).name.lower()}


def cases(large):
    rows, features, classes = (4000, 300, 5) if large else (300, 30, 3)
    x, labels = table(rows, features, classes)
    train, flat = core.Rows.from_labels(x, labels, classes), x.ravel()
    yield "project_box", Case(core.project_box, (flat, 0.0, 1.0))
    yield "project_l2_ball", Case(core.project_l2_ball, (flat, -flat, 1.0))
    yield "project_linf_ball", Case(core.project_linf_ball, (flat, -flat, 1.0))
    yield "project_simplex", Case(jax.vmap(core.project_simplex), (x,))
    yield "map_points", Case(core.map_points(jnp.matmul), (x.T @ x, x), 2 * rows * features**2)

    def climb(rule, x):
        options = {"optimizer": rule(0.1, STEPS), "project": jnp.abs, "max_steps": STEPS}
        return core.ascend(lambda x: -jnp.sum((x - 1) ** 2), x, **options)

    for rule in (core.decaying_sign, core.normalized_momentum):
        yield f"ascend, {rule.__name__}", Case(partial(climb, rule), (x,), quality=ended)

    def solve(x):
        return core.solve(lambda v: (x @ v) @ x, x[0], damping=1.0, rtol=1e-4)

    def minimize(x, y):
        return core.minimize(lambda w: jax.nn.softplus(y * (x @ w)).sum() + w @ w, 0 * x[0])

    yield "solve", Case(solve, (x,), quality=ended)
    yield "minimize", Case(minimize, (x, 1.0 - 2 * (labels % 2)), quality=ended)

    for build in (models.logistic, models.ridge, models.linear_svm, models.rbf_svm):
        part = core.Rows(*(a[: 1500 if "svm" in build.__name__ else None] for a in train))
        learner = build().sized_for(np.asarray(part.x), labels[: len(part.x)])
        yield f"prepare, {build.__name__}", Case(core.prepare, (learner, part, part))
        problem = jax.jit(core.prepare)(learner, part, part)
        yield f"fit, {build.__name__}", Case(core.fit, (problem,), quality=ended)

    def descend(weights, train, batches):
        def loss(weights, state, key, batch):
            return optax.softmax_cross_entropy(batch.x @ weights, batch.y).mean(), state

        start = core.Training.start(weights, optax.adam(0.01))
        return core.descend(KEY, loss, start, train, batches, optimizer=optax.adam(0.01))

    shuffle = partial(core.shuffled_batches, rows=rows, batch_size=128, steps=10 * STEPS)
    yield "shuffled_batches", Case(shuffle, (KEY,))
    arguments = np.zeros((features, classes), np.float32), train, shuffle(KEY)
    yield "descend", Case(descend, arguments, 10 * STEPS * 4 * 128 * features * classes, ended)

    images = pictures(*((100, 32) if large else (16, 16)))[0] / np.float32(255)
    variables = jax.jit(CNN(4).init)(KEY, images)
    for wrap in (core.fast_gradients, core.in_bfloat16):
        total = wrap(lambda x, variables: CNN(4).apply(variables, x).sum())
        yield wrap.__name__, Case(jax.grad(total), (images, variables))
