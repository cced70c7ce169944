"""One row of results, and how its time and memory are measured."""

import contextlib
import dataclasses
import functools
import resource
import sys
import time
from pathlib import Path

import jax
import numpy as np

_TRACING = "jaxpr_trace_duration", "jaxpr_to_mlir_module_duration"


@dataclasses.dataclass
class Result:
    """Rows with the same `name` and `size` do the same work, for each of their `units`."""

    name: str
    size: str = ""
    who: str = "jaxsec"
    seconds: list[float] = dataclasses.field(default_factory=list)
    units: float = 1
    tracing: float | None = None
    compiling: float | None = None
    memory: float | None = None  # bytes
    share: float | None = None  # of the machine's matrix-product or memory rate
    quality: dict = dataclasses.field(default_factory=dict)


def timed(function):
    """The seconds until the function's arrays are ready, and those arrays."""
    started = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - started, result


def repeated(function, repeats=5, *, warm=False, patience=3.0):
    """The times of warm calls. Slow work gets two, and then more until `patience` seconds pass."""
    if not warm:
        timed(function)
    times = []
    while len(times) < repeats and (len(times) < 2 or sum(times) < patience):
        times.append(timed(function)[0])
    return times


def peak_memory():
    """The most bytes that this process has held."""
    with contextlib.suppress(OSError):  # Linux's other figure includes the parent's, before exec
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (sys.platform == "darwin" or 1024)


@contextlib.contextmanager
def compilation():
    """Gives a dict that ends up with the seconds in which any thread was tracing or compiling."""
    spans, seconds = {"tracing": [], "compiling": []}, {}

    def listen(event, start, end, **_):
        if event.endswith(("backend_compile_duration", *_TRACING)):
            spans["tracing" if event.endswith(_TRACING) else "compiling"].append((start, end))

    jax.monitoring.register_event_time_span_listener(listen)
    try:
        yield seconds
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
        seconds |= {kind: covered(each) for kind, each in spans.items()}


def covered(spans):
    """The length of the union of intervals."""
    total, reached = 0.0, -np.inf
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


@functools.cache
def machine_rates():
    """The best float32 operations a second, and bytes a second, on the default device."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    square, product = jax.numpy.ones((side, side)), jax.jit(lambda a: a @ a)
    with jax.default_matmul_precision("highest"):
        operations = 2 * side**3 / min(repeated(lambda: product(square)))
    # In place, so that the time is not that of fresh pages.
    held, step = [jax.numpy.ones(16 * side**2)], jax.jit(lambda a: a + 1, donate_argnums=0)

    def stream():
        held[0] = step(held[0])
        return held[0]

    return operations, 2 * held[0].nbytes / min(repeated(stream))


def share_of_machine(seconds, operations=0, traffic=0):
    """How much of the time the operations, or the traffic, would take at the machine's rate."""
    rates = machine_rates()
    return max(operations / rates[0], traffic / rates[1]) / float(np.median(seconds))
