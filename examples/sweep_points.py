"""A large sweep: `python sweep_points.py OUT [POINTS]`. Stop it at will, and run it again."""

import sys

import jax

from jaxsec import data, models, poisoning, sweep

out, points = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 1_000_000


def prepare(digits, C):
    return poisoning.point_search(jax.random.key(0), models.logistic(C), digits)


report = sweep.run_points(prepare, data.load("digits"), points, out, grid={"C": [0.1, 10.0]})
print(report.finding)
print("The best point is labelled", report.arrays["best"]["y"][0])
