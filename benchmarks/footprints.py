"""Work whose memory should be bounded by a chunk, a batch or a checkpoint."""

import jax
import numpy as np

from benchmarks import inputs
from benchmarks.commands import command
from benchmarks.interfaces import in_a_new_process
from benchmarks.measure import Result, peak_memory, timed
from benchmarks.races import ascent, decoding
from jaxsec import leakage, models, poisoning
from jaxsec.core import Rows, Trainee, map_points
from jaxsec.core.numerics import take
from jaxsec.models import language
from jaxsec.models.networks import MLP


def wide(classes):
    """A factory for `--model`: a million parameters on 784 features."""
    return models.from_linen(MLP(classes, 1280))


def run(settings):
    yield in_a_new_process(million_points)
    np.savez(
        settings.scratch / "rows.npz", **inputs.splits(*inputs.table(7000, 784, 10), 5000, 1000)
    )
    given = "poison", settings.scratch / "rows.npz", "--model", f"{__name__}:wide", "--effort=0.2"
    result, report = command("a wide network", "", given, settings.scratch / "out")
    result.quality["parameters"] = report["configuration"]["model"]["parameters"]
    result.quality["steps unrolled"] = report["configuration"]["joint_refinement"]["unrolled_steps"]
    yield result
    yield in_a_new_process(whole_unrolling)
    yield from steering_buffers()


def whole_unrolling():
    """One gradient through all of the wide network's training, which the default plan shortens."""
    train = Rows.from_labels(*inputs.table(5000, 784, 10), 10)

    @jax.jit
    @jax.grad
    def slope(added, train):
        return poisoning.unrolled(jax.random.key(0), Trainee(wide(10)), train, added, train)[0]

    seconds, _ = timed(lambda: slope(take(train, slice(150)), train))
    return Result("a wide network, unrolled whole", seconds=[seconds], memory=peak_memory())


def million_points():
    delta, rules = ascent.gradient_function(inputs.splits(*inputs.table(3000, 784, 10), 1000, 1000))
    x, y = ascent.random_points(1_000_000)
    seconds, result = timed(lambda: ascent.climb(delta, rules, 1.0, x, y))
    arrays = sum(array.nbytes for array in jax.tree.leaves((x, y, result)))
    name, size = "ascent, beyond its input and output", "1,000,000 points"
    return Result(name, size, seconds=[seconds], memory=peak_memory() - arrays)


def steering_buffers(rows=32):
    def one_batch(shared, prompts):
        return leakage.steer(None, *shared, prompts, max_tokens=decoding.NEW)

    model = language.load(decoding.MODEL)
    shared = model.network.for_steering(), leakage.Classifier(0.0, state=np.ones(768, "float32"))
    for batches in (2, 4096):
        prompts = decoding.prompts_of(model, batches * rows)
        prompts = jax.tree.map(lambda x, n=batches: x.reshape(n, rows, *x.shape[1:]), prompts)
        compiled = jax.jit(map_points(one_batch, chunk_size=1)).lower(shared, prompts).compile()
        buffers = compiled.memory_analysis().temp_size_in_bytes
        yield Result("steering's buffers", f"{batches * rows:,} prompts", memory=buffers)
