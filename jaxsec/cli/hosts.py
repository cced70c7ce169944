"""The flags that spread a sweep over several processes."""

import argparse
import os

from jaxsec.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several hosts, which must share DIR").add_argument
    add("--distributed", action="store_true", help="find the others through SLURM or a TPU pod")
    add("--coordinator", type=_address, metavar="HOST:PORT", help="or: where process 0 listens")
    add("--processes", type=int, metavar="N", help="how many there are, with --coordinator")
    add("--process-id", type=int, metavar="I", help="which this one is, from 0")


def _address(text: str) -> str:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a host and a port, such as host0:7000")
    return text


def join(flags: argparse.Namespace) -> None:
    """Connect to the other processes, if there are any."""
    manual = flags.coordinator, flags.processes, flags.process_id
    if not flags.distributed and manual == (None, None, None):
        return
    import jax

    from jaxsec.sweep.hosts import divide_gpus

    # No array passes between processes, so they need no transport between CPUs.
    jax.config.update("jax_cpu_collectives_implementation", None)
    if manual == (None, None, None):
        try:
            jax.distributed.initialize()
        except ValueError:
            raise InputError("No cluster was found; give --coordinator instead.") from None
    elif None in manual or not 0 <= flags.process_id < flags.processes:
        raise InputError("Give --coordinator, --processes and a --process-id below it, together.")
    else:
        # JAX's own default would listen on every interface.
        listen_on = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or flags.coordinator
        jax.distributed.initialize(
            *manual, cluster_detection_method="deactivate", coordinator_bind_address=listen_on
        )
    divide_gpus()
