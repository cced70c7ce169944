"""Host-side running of compiled kernels over lists of jobs, on every core or device."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import threadpoolctl
from jax.sharding import Mesh

from jaxsec.core.mapping import map_points
from jaxsec.core.numerics import PyTree, take
from jaxsec.runtime.memory import require_memory, working_bytes

Kernel = Callable[[PyTree, PyTree], PyTree]
Progress = Callable[[str, int, int], None]
"""Called with a stage's name, how many of its parts are done, and how many it has."""

_ACCELERATOR_BATCH = 4


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _mapped(kernel: Kernel, mesh: Mesh, chunk_size: int, shared: PyTree, jobs: PyTree) -> PyTree:
    return map_points(kernel, mesh=mesh, chunk_size=chunk_size)(shared, jobs)


def _stacked(*leaves: Any) -> Any:
    are_keys = isinstance(leaves[0], jax.Array) and jax.dtypes.issubdtype(
        leaves[0].dtype, jax.dtypes.prng_key
    )
    return jax.numpy.stack(leaves) if are_keys else np.stack(leaves)


class Runner:
    """Runs jobs in batches of one fixed size, so that each kernel compiles once.

    One small job keeps a single CPU core busy, so on a CPU several threads dispatch batches.
    """

    def __init__(self, mesh: Mesh, pool: ThreadPoolExecutor, progress: Progress | None) -> None:
        self.mesh = mesh
        self.chunk_size = 1 if mesh.devices.flat[0].platform == "cpu" else _ACCELERATOR_BATCH
        self.progress: Progress = progress or (lambda stage, done, total: None)
        self.seconds: dict[str, float] = {}
        self._pool = pool
        self._compiling: dict[Kernel, Future[Any]] = {}

    def compile_ahead(self, kernel: Kernel, shared: PyTree, job: PyTree) -> None:
        """Compile in the background while other work goes on."""
        arguments = kernel, self.mesh, self.chunk_size, shared, self._batch([job])
        self._compiling[kernel] = self.in_background(lambda: _mapped.lower(*arguments).compile())

    def map(
        self, stage: str, kernel: Kernel, shared: PyTree, jobs: Sequence[PyTree]
    ) -> list[PyTree]:
        """`kernel(shared, job)` for each job, as NumPy pytrees. An empty `stage` is not shown."""
        if not jobs:
            return []
        progress = self.progress if stage else lambda *_: None
        progress(stage, 0, len(jobs))
        if kernel not in self._compiling:
            self.compile_ahead(kernel, shared, jobs[0])
        self.require(working_bytes(self._compiling[kernel].result()), stage or "The work")

        def run(batch: Sequence[PyTree]) -> list[PyTree]:
            results = _mapped(kernel, self.mesh, self.chunk_size, shared, self._batch(batch))
            results = jax.device_get(results)
            return [take(results, index) for index in range(len(batch))]

        size = self.mesh.size * self.chunk_size
        batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
        results: list[PyTree] = []
        for future in [self.in_background(functools.partial(run, batch)) for batch in batches]:
            results += future.result()
            progress(stage, len(results), len(jobs))
        return results

    def require(self, needed: float, job: str, cure: str = "use less data") -> None:
        """Refuse a job that needs more bytes than a device has free."""
        require_memory(needed, job, cure, self.mesh.devices.flat[0])

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Add the wall-clock time of a block to `seconds[name]`."""
        started = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - started

    def _batch(self, jobs: Sequence[PyTree]) -> PyTree:
        padded = [jobs[index % len(jobs)] for index in range(self.mesh.size * self.chunk_size)]
        return jax.tree.map(_stacked, *padded)

    def in_background(self, work: Callable[[], Any]) -> Future[Any]:
        """Start `work`, such as a compilation, on another thread."""
        x64 = jax.enable_x64.value  # a setting of this thread, which workers do not inherit

        def in_worker() -> Any:
            with jax.enable_x64(x64):
                return work()

        return self._pool.submit(in_worker)


@contextlib.contextmanager
def running(mesh: Mesh, progress: Progress | None = None) -> Iterator[Runner]:
    """A `Runner` for the length of a block."""
    # Loads the BLAS behind JAX's CPU factorisations, so that the limit below finds it. Left
    # alone, its threads spin against XLA's and can slow small solves twentyfold.
    import scipy.linalg  # noqa: F401

    # Batches that span several devices must be dispatched in order.
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8) if mesh.size == 1 else 1)
    try:
        with threadpoolctl.threadpool_limits(1, "blas"):
            yield Runner(mesh, pool, progress)
    finally:
        pool.shutdown(cancel_futures=True)
