"""On the host: refuses a job that cannot fit in memory, before it starts."""

import contextlib
from pathlib import Path
from typing import Any

import psutil

from jaxsec.errors import TooLittleMemory

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def free_memory() -> int:
    """The bytes that this process can still take, under the machine's and a container's limits."""
    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            free.append(int(Path(path).read_text()) - used.rss)
    if psutil.LINUX:
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - taken)
    return max(min(free), 0)


def require_memory(needed: float, job: str, cure: str, device: Any = None) -> None:
    """Raise an `InputError` unless `needed` more bytes are free: on `device`, if it has its own."""
    own = (device and device.memory_stats()) or {}
    free = own["bytes_limit"] - own["bytes_in_use"] if "bytes_limit" in own else free_memory()
    if needed > free:
        raise TooLittleMemory(
            f"{job} needs about {needed / 1e9:.1f} GB of memory and {free / 1e9:.1f} GB is free; "
            f"{cure}."
        )


def working_bytes(compiled: Any) -> int:
    """What one call of a compiled function takes on each device, beyond its arguments."""
    sizes = compiled.memory_analysis()
    return sizes.temp_size_in_bytes + sizes.output_size_in_bytes if sizes else 0
