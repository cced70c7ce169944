"""What every command sets up: JAX's process-wide settings, progress, and the closing summary."""

import argparse
import contextlib
import gc
import importlib
import os
import stat
import threading
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxsec.cli import sources
from jaxsec.cli.values import seed
from jaxsec.errors import InputError, printable
from jaxsec.settings import rate

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from jaxsec.report import Report

ABOVE_THRESHOLD, INCONCLUSIVE = 3, 4
GATES = {"fail_above": None, "fail_above_membership": "membership"}
_MOSTLY_PRODUCTS = (None, "logistic", "ridge", "linear-svm", "rbf-svm", "mlp")
_DEFAULT_CPU_DEVICES, _MAX_CPU_DEVICES = 4, 256


def add_shared_flags(parser: argparse.ArgumentParser, *, seeded: bool = True) -> None:
    group = parser.add_argument_group("running")
    group.add_argument("--out", required=True, metavar="DIR", help="the folder to write into")
    group.add_argument("--overwrite", action="store_true", help="replace a run that is in DIR")
    if seeded:
        group.add_argument("--seed", type=seed, default=0, help="for splits and search (default 0)")
    group.add_argument(
        "--fail-above",
        type=rate,
        metavar="RATE",
        help=f"exit with {ABOVE_THRESHOLD} if the damage is above this, such as 5%% or 0.05, and "
        f"with {INCONCLUSIVE} unless the run is sound and the damage's whole interval is within it",
    )
    group.add_argument("--devices", type=int, metavar="N", help="how many to use (default: all)")
    group.add_argument("--no-cache", action="store_true", help="keep no compilation cache")
    group.add_argument("--quiet", action="store_true", help="show no progress")


def jax_settings(command: str, flags: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `start_jax` for a command and for its cells in a sweep, alike."""
    is_plain = command == "poison" and flags.model in _MOSTLY_PRODUCTS and not flags.backbone
    return {"quick_compile": is_plain, "every_core": command == "backdoor"}


def spare_the_collector() -> None:
    """Importing and tracing make millions of long-lived objects, which it would rescan."""
    gc.set_threshold(200_000)


def start_jax(
    flags: argparse.Namespace,
    *,
    quick_compile: bool = True,
    every_core: bool = False,
    join: Callable[[argparse.Namespace], None] = lambda flags: None,
) -> "Mesh":
    """Configure JAX for this process, and return the devices to use.

    With `every_core`, a CPU's cores become devices by default, which networks run faster on.
    `join` connects to other hosts, which must happen before any device is used.
    """
    spare_the_collector()
    if quick_compile:
        os.environ["XLA_FLAGS"] = f"{quick_compile_flags()} {os.environ.get('XLA_FLAGS', '')}"
    import jax

    from jaxsec.core.mapping import device_mesh

    if flags.devices is not None and not 1 <= flags.devices <= _MAX_CPU_DEVICES:
        raise InputError(f"--devices is {flags.devices}; give from 1 to {_MAX_CPU_DEVICES}.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    host_devices = flags.devices or (min(cores or 1, _DEFAULT_CPU_DEVICES) if every_core else 1)
    if host_devices > 1:
        # Once JAX has started, as when `main` is called from a program, its devices are fixed.
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", host_devices)
    if flags.no_cache:
        jax.config.update("jax_enable_compilation_cache", False)
    elif "JAX_COMPILATION_CACHE_DIR" not in os.environ and (cache := _private_cache()):
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    join(flags)
    return device_mesh(flags.devices)


def quick_compile_flags() -> str:
    """Halves compilation on a CPU, where loops spend their time in library calls either way."""
    if any(metadata.entry_points(group="jax_plugins")):
        return ""  # an accelerator's code is worth optimising in full
    flags = "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
    flags += " --xla_llvm_disable_expensive_passes=true"
    has_old_emitters = metadata.version("jaxlib").startswith("0.10.")
    return flags + " --xla_cpu_use_fusion_emitters=false" * has_old_emitters


def load_page_libraries() -> None:
    """Import the plotting code in the background, while the main thread waits for the compiler."""
    threading.Thread(target=importlib.import_module, args=["jaxsec.report.html"]).start()


def _private_cache() -> Path | None:
    """A folder that only this user can write to, since JAX runs the code that it finds there."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxsec"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        details = folder.lstat()
    except (OSError, RuntimeError):
        return None
    mine = hasattr(os, "getuid") and details.st_uid == os.getuid()
    return folder if mine and not details.st_mode & (stat.S_IWGRP | stat.S_IWOTH) else None


@contextlib.contextmanager
def progress_display(quiet: bool) -> Iterator[Callable[[str, int, int], None] | None]:
    """Progress on standard error: bars in a terminal, and elsewhere a line as each stage begins."""
    from rich.console import Console
    from rich.progress import Progress, TaskID, TimeElapsedColumn

    if quiet:
        yield None
        return
    console = Console(stderr=True)
    columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
    tasks: dict[str, TaskID] = {}
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
                if not console.is_terminal:
                    console.print(stage, highlight=False)
            for name, task in tasks.items():
                bars.update(task, visible=name == stage)
            bars.update(tasks[stage], completed=done, total=total)

        yield show


def run_once(flags: argparse.Namespace, evaluate: Callable[..., "Report"], **settings: Any) -> int:
    """Run `evaluate(flags, mesh, progress)` as a whole command.

    `settings` go to `start_jax`, in place of those of `jax_settings`.
    """
    spare_the_collector()
    from jaxsec.report.folder import claimed

    read = sources.reading(sources.given(flags))
    with claimed(flags.out, overwrite=flags.overwrite, inputs=read.named + read.modules) as folder:
        folder.check(sources.expected_exports(flags.command, flags))
        mesh = start_jax(flags, **jax_settings(flags.command, flags) | settings)
        with progress_display(flags.quiet) as progress:
            report = evaluate(flags, mesh, progress)
        report.save_in(folder)
    return announce(report, flags)


def announce(report: "Report", flags: argparse.Namespace) -> int:
    """Print a saved report's summary, and return the command's exit status."""
    from rich.console import Console

    from jaxsec.report.terminal import show

    show(report, Console())
    print(f"Report: {printable(str(Path(flags.out) / 'report.html'))}")
    gc.freeze()  # spares the interpreter a last, slow collection as it exits
    limits = {harm: getattr(flags, flag, None) for flag, harm in GATES.items()}
    decisions = [report.gate(limit, harm) for harm, limit in limits.items() if limit is not None]
    for decision in decisions:
        print(printable(decision.line))
    outcomes = {decision.outcome for decision in decisions}
    if "failed" in outcomes:
        return ABOVE_THRESHOLD
    return INCONCLUSIVE if "inconclusive" in outcomes else 0
