"""The groups of benchmarks, what each needs, and the process in which one runs."""

import dataclasses
import json
import os
import pkgutil
import sys
from pathlib import Path
from typing import NamedTuple

import threadpoolctl

from benchmarks.inputs import CIFAR, FASHION, MNIST, SENTENCES

TORCH, ART, TRANSFORMERS, SECML = "torch", "art", "transformers", "secml"


class Group(NamedTuple):
    """`function(settings)` yields results. Data is needed at the full size only."""

    function: str
    peers: tuple[str, ...] = ()
    data: tuple[str, ...] = ()
    quick: bool = True
    device_a_core: bool = False


def _on_cifar(function, *peers):
    return Group(f"backdoors:{function}", peers, (CIFAR,), quick=False, device_a_core=True)


GROUPS = {
    "machine": Group("kernels:machine"),
    "kernels": Group("kernels:run"),
    "interfaces": Group("interfaces:run"),
    "growth": Group("interfaces:growth", quick=False),
    "host": Group("host:run"),
    "sweep": Group("sweeps:run"),
    "secml": Group("races.secml:run", (SECML,), (MNIST,)),
    "ascent": Group("races.ascent:run", (TORCH,), (FASHION,), device_a_core=True),
    "crafting": Group("races.crafting:run", (TORCH, ART), (CIFAR,), device_a_core=True),
    "decoding": Group("races.decoding:run", (TORCH, TRANSFORMERS)),
    "reading": Group("races.reading:run", (TORCH, TRANSFORMERS), (SENTENCES,), quick=False),
    "chats": Group("races.reading:whole_audit", data=(SENTENCES,), quick=False),
    "fashion": Group("damage:fashion", data=(FASHION,), quick=False),
    "distilgpt2": Group("leaks:distilgpt2", data=(SENTENCES,), quick=False),
    "memory": Group("footprints:run", quick=False),
    "screens": Group("damage:screens", data=(FASHION,), quick=False),
    "cnn": Group("damage:cnn", data=(FASHION,), quick=False),
    "goals": Group("damage:goals", data=(FASHION,), quick=False),
    "trees": Group("trees:boosted", data=("spambase.data", "winequality-red.csv"), quick=False),
    "pairs": _on_cifar("last_layer"),
    "resnet": _on_cifar("resnet"),
    "all-layers": _on_cifar("all_layers"),
    "scratch": _on_cifar("scratch"),
    "chosen": _on_cifar("chosen"),
    "backdoor-commands": _on_cifar("commands"),
    "transfer": _on_cifar("transfer", TORCH, ART),
    "matching": Group("races.gradient_matching:run", (TORCH, ART), device_a_core=True),
    "vision": Group("races.vision:run", (TORCH, TRANSFORMERS), quick=False, device_a_core=True),
    "vision-parity": Group("races.vision:parity", (TORCH, TRANSFORMERS), quick=False),
    "leaks": Group("leaks:against_sampling", data=(SENTENCES,), quick=False),
    "parity": Group("parity:run", (TORCH, TRANSFORMERS), quick=False),
}


class Settings(NamedTuple):
    full: bool
    data: Path
    scratch: Path
    secml_python: str

    @property
    def sizes(self):
        return ("small", "large") if self.full else ("small",)


def main(name, out, size, data, scratch, secml_python):
    """Appends each result to `out` as it comes, so that a failure loses none before it."""
    import jax
    import scipy.linalg  # noqa: F401 (loads the BLAS that the next line limits)

    # Its threads would spin against XLA's in small solves. PyTorch and secml keep their own.
    threadpoolctl.threadpool_limits(1, "blas")
    if GROUPS[name].device_a_core:
        jax.config.update("jax_num_cpu_devices", os.cpu_count())
    settings = Settings(size == "full", Path(data), Path(scratch), secml_python)
    for result in pkgutil.resolve_name(f"benchmarks.{GROUPS[name].function}")(settings):
        with Path(out).open("a") as file:
            row = {"group": name, **dataclasses.asdict(result)}
            print(json.dumps(row, default=lambda value: value.tolist()), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
