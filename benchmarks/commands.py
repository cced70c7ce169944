"""Runs `jaxsec` as a process of its own, and watches its compilation and memory."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measure import Result, compilation, peak_memory


def command(name, size, arguments, out, cache=None):
    """The command's row and its report. Without a `cache` folder, it compiles everything."""
    flags = ["--out", out, "--overwrite", "--quiet", *(() if cache else ["--no-cache"])]
    environment = os.environ | ({"XDG_CACHE_HOME": str(cache)} if cache else {})
    started = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-m", __name__, *map(str, (*arguments, *flags))], env=environment
    )
    seconds, watched = time.perf_counter() - started, json.loads(printed.splitlines()[-1])
    report = json.loads(Path(out, "report.json").read_text())
    quality = {"damage": report["metrics"]["damage"]}
    return Result(name, size, seconds=[seconds], quality=quality, **watched), report


if __name__ == "__main__":
    from jaxsec.cli.main import main

    with compilation() as spent:
        status = main()
    print(json.dumps(spent | {"memory": peak_memory()}))
    raise SystemExit(status)
