"""How the processes of one sweep keep in step, through the coordinator of `jax.distributed`."""

import itertools
import json
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

# JAX has no public barrier but its collectives, which a sweep would otherwise never set up.
from jax._src.distributed import global_state

from jaxsec.errors import InputError, in_brief

# No limit is needed: `jax.distributed` ends every process if one of them dies.
_A_YEAR_IN_MS = 365 * 24 * 3600 * 1000
_steps = itertools.count()
_step = ""


def index() -> int:
    return global_state.process_id


def count() -> int:
    return global_state.num_processes


def share(items: int) -> range:
    """This process's stretch of `range(items)`. The first process always has some."""
    return range(*(-(-items * end // count()) for end in (index(), index() + 1)))


def gather(work: Callable[[], Any]) -> list[Any]:
    """Run `work` in every process, and give each all the results, which must fit in JSON.

    If it raises in one process, it raises in all, so that none is left waiting.
    """
    global _step
    if (client := global_state.client) is None or count() == 1:
        return [work()]
    _step = f"jaxsec/{next(_steps)}"
    try:
        client.key_value_set(f"{_step}/results/{index():06}", json.dumps(work()))
    except Exception as error:
        if not isinstance(error, _Stopped):
            client.key_value_set(f"{_step}/errors/{index()}", in_brief(error))
        client.wait_at_barrier(_step, _A_YEAR_IN_MS)
        raise
    client.wait_at_barrier(_step, _A_YEAR_IN_MS)
    stop_with_the_others()
    return [json.loads(text) for _, text in sorted(client.key_value_dir_get(f"{_step}/results"))]


def from_first(work: Callable[[], Any]) -> Any:
    """Run `work` in the first process while the others wait, and give each its result."""
    return gather(work if index() == 0 else lambda: None)[0]


class _Stopped(InputError):
    """Another process failed."""


def stop_with_the_others() -> None:
    """Within `gather`: raise if the work has failed in another process."""
    if (client := global_state.client) is not None and count() > 1:
        for key, message in client.key_value_dir_get(f"{_step}/errors"):
            raise _Stopped(f"Process {key.rpartition('/')[2]} stopped: {message}")


def divide_gpus() -> None:
    """Deal a host's GPUs among its processes, which would each claim them all.

    Call it before any device is used. A choice that a cluster or the user has made stands.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    chosen = jax.config.read("jax_cuda_visible_devices")
    place = [socket.gethostname(), visible, chosen]
    neighbours = [number for number, other in enumerate(gather(lambda: place)) if other == place]
    gpus = len(list(Path("/dev").glob("nvidia[0-9]*")) if visible is None else visible.split(","))
    if len(neighbours) == 1 or chosen != "all" or not gpus:
        return
    turn = neighbours.index(index())
    if len(neighbours) > gpus:  # they must share, and JAX would take most of the memory at once
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    mine = range(turn % gpus, gpus, len(neighbours))
    jax.config.update("jax_cuda_visible_devices", ",".join(map(str, mine)))
