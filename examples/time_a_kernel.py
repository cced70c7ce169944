"""Time one kernel on your own hardware: `python time_a_kernel.py [POINTS]`."""

import sys
import time

import jax

from jaxsec import data, models, poisoning
from jaxsec.core import Rows, device_mesh, fit, in_bfloat16, map_points, prepare

points = int(sys.argv[1]) if sys.argv[1:] else 100_000
digits = data.load("digits")
train, validation = (Rows.from_labels(s.x, s.labels, 10) for s in (digits.train, digits.validation))
rules = poisoning.make_constraints(train.x)
delta, _ = jax.jit(lambda *rows: poisoning.influence(fit(prepare(models.logistic(), *rows))[0]))(
    train, validation
)
given = (delta, rules, train), jax.random.split(jax.random.key(0), points)

rows = []
for name, precision in (("float32", lambda function: function), ("bfloat16", in_bfloat16)):

    def climb(shared, key, precision=precision):
        delta, rules, train = shared
        start = poisoning.random_point(key, train, rules.lower, rules.upper)
        x, _ = poisoning.ascend_point(precision(delta), rules, start.x, start.y)
        return delta(x, start.y)  # judged in float32, so that a faster but weaker search shows

    started = time.perf_counter()
    compiled = jax.jit(map_points(climb, mesh=device_mesh())).lower(*given).compile()
    compiling = time.perf_counter() - started
    compiled(*given).block_until_ready()
    started = time.perf_counter()
    values = compiled(*given).block_until_ready()  # or only the dispatch would be timed
    rate = points / (time.perf_counter() - started)
    rows.append({"compile, s": compiling, "points/s": rate, "mean Δ": float(values.mean())})
    print(name, *(f"{key}: {value:.5g}" for key, value in rows[-1].items()), sep=" | ")
