"""Every public kernel, on seeded inputs: compiled ahead of time, then timed warm."""

import os
import platform
import tracemalloc
from collections.abc import Callable
from typing import NamedTuple

import jax
import psutil

from benchmarks.measure import Result, compilation, machine_rates, repeated, share_of_machine, timed
from jaxsec.runtime.memory import working_bytes


class Case(NamedTuple):
    """`operations` counts the useful products of a loop, whose body XLA counts only once."""

    function: Callable
    arguments: tuple
    operations: float = 0
    quality: Callable = lambda result: {}
    on_host: bool = False


def machine(settings):
    operations, traffic = machine_rates()
    device = jax.devices()[0]
    yield Result(
        "machine",
        quality={
            "device": f"{jax.device_count()} × {device.device_kind}",
            "processor": platform.processor() or platform.machine(),
            "cores": os.cpu_count(),
            "GB": round(psutil.virtual_memory().total / 1e9),
            "Python": platform.python_version(),
            "JAX": jax.__version__,
            "GFLOP/s": operations / 1e9,
            "GB/s": traffic / 1e9,
        },
    )


def run(settings):
    from benchmarks.kernels import backdoor, core, leakage, poisoning

    for module in (core, poisoning, backdoor, leakage):
        for size in settings.sizes:
            for name, case in module.cases(size == "large"):
                name = f"{module.__name__.rpartition('.')[2]}.{name}"
                yield (_on_host if case.on_host else _compiled)(name, size, case)


def _compiled(name, size, case):
    arguments = jax.block_until_ready(jax.device_put(case.arguments))
    with compilation() as spent:
        compiled = jax.jit(case.function).lower(*arguments).compile()
    result = timed(lambda: compiled(*arguments))[1]
    seconds = repeated(lambda: compiled(*arguments), warm=True, patience=1.0)
    operations = max(case.operations, (compiled.cost_analysis() or {}).get("flops", 0))
    traffic = compiled.memory_analysis().output_size_in_bytes
    return Result(
        name,
        size,
        seconds=seconds,
        memory=working_bytes(compiled),
        share=share_of_machine(seconds, operations, traffic),
        quality=case.quality(result),
        **spent,
    )


def _on_host(name, size, case):
    with compilation() as spent:
        result = timed(lambda: case.function(*case.arguments))[1]
    seconds = repeated(lambda: case.function(*case.arguments), warm=True, patience=1.0)
    tracemalloc.start()
    timed(lambda: case.function(*case.arguments))
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Result(name, size, seconds=seconds, memory=memory, quality=case.quality(result), **spent)
