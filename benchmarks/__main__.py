"""Runs the benchmarks on whatever backend JAX finds, or compares two runs."""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from benchmarks import output
from benchmarks.groups import GROUPS, SECML

ROOT = Path(__file__).parents[1]
SECML_ENVIRONMENT = ROOT / ".venv-secml"


def install_peers(options):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pip = "-m", "pip", "install", "--quiet"
    subprocess.run([sys.executable, *pip, *project["optional-dependencies"]["benchmarks"]])
    if not Path(options.secml_python).exists() and (python := shutil.which("python3.9")):
        needs = ROOT / "benchmarks/peers/secml-requirements.txt"
        if not subprocess.run([python, "-m", "venv", SECML_ENVIRONMENT]).returncode:
            subprocess.run([SECML_ENVIRONMENT / "bin/python", *pip, "-r", needs])
    importlib.invalidate_caches()


def obstacle(group, options):
    """Why the group cannot run here, if it cannot."""
    for peer in group.peers:
        if peer == SECML and not Path(options.secml_python).exists():
            return "secml needs Python 3.9: pass --install with python3.9 on PATH"
        if peer != SECML and not importlib.util.find_spec(peer):
            return f"{peer} is not installed: pass --install"
    if options.size == "quick":
        return None if group.quick else "it runs at the full size only"
    missing = [name for name in group.data if not (options.data / name).exists()]
    return f"{missing[0]} is not in the --data folder" if missing else None


def run_group(name, options):
    """Its results, and whether it ran to the end. A process of its own keeps it from the others."""
    with tempfile.TemporaryDirectory() as scratch:
        rows = Path(scratch, "rows.jsonl")
        rows.touch()
        arguments = name, rows, options.size, options.data.absolute(), scratch
        worker = sys.executable, "-m", "benchmarks.groups", *arguments, options.secml_python
        environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # PyTorch shares the card
        status = subprocess.run(worker, cwd=ROOT, env=environment | dict(os.environ)).returncode
        return list(map(json.loads, rows.read_text().splitlines())), status == 0


def run(options):
    if (options.out / "results.json").exists():
        raise SystemExit(f"{options.out} already holds results; choose another folder.")
    options.out.mkdir(parents=True, exist_ok=True)
    if options.install:
        install_peers(options)
    record = {"format_version": 1, "size": options.size, "groups": {}, "results": []}
    for name in dict.fromkeys(["machine", *(options.only or GROUPS)]):
        started = time.perf_counter()
        if why := obstacle(GROUPS[name], options):
            record["groups"][name] = f"skipped, as {why}"
        else:
            results, ended = run_group(name, options)
            record["results"] += results
            seconds = time.perf_counter() - started
            record["groups"][name] = f"{'ran in' if ended else 'FAILED after'} {seconds:.0f} s"
        print(f"{name}: {record['groups'][name]}", flush=True)
        output.save(record, options.out)
    output.plot(record, options.out)
    print(output.tables(record))
    return any(state.startswith("FAILED") for state in record["groups"].values())


def compare(options):
    print(output.comparison(*(json.loads(p.read_text()) for p in (options.before, options.after))))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(required=True)
    runner = commands.add_parser("run", help="write results.json, results.md and plots")
    runner.set_defaults(act=run)
    add = runner.add_argument
    add("--out", type=Path, required=True, metavar="DIR")
    add("--size", choices=("quick", "full"), default="quick")
    add("--only", nargs="+", choices=GROUPS, metavar="GROUP", help=", ".join(GROUPS))
    add("--data", type=Path, default=Path(), metavar="DIR", help="public data for the full size")
    add(
        "--install",
        action="store_true",
        help="install the peers; otherwise absent ones are skipped",
    )
    add("--secml-python", type=os.path.abspath, default=str(SECML_ENVIRONMENT / "bin/python"))
    comparer = commands.add_parser("compare", help="two results.json files, row by row")
    comparer.set_defaults(act=compare)
    for name in ("before", "after"):
        comparer.add_argument(name, type=Path)
    options = parser.parse_args()
    return options.act(options)


if __name__ == "__main__":
    raise SystemExit(int(bool(main())))
