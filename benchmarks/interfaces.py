"""Each `evaluate` and each command with its defaults, cold and warm; and how they grow."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import inputs
from benchmarks.commands import command
from benchmarks.measure import Result, compilation, peak_memory, repeated, timed

TABLE = {"rows": 1000, "features": 20, "classes": 3}
USUAL = {
    "logistic": TABLE,
    "rbf-svm": TABLE | {"rows": 500},
    "mlp": TABLE,
    "backdoor": {"images": 600},
    "leakage": {"records": 2000},
}
GROWN = {"logistic": TABLE, "rbf-svm": ["rows"], "backdoor": ["images"], "leakage": ["records"]}
MEMBERS = 150


def arguments(job, sizes, scratch):
    """Writes the job's input, and gives the command's arguments."""
    stem = scratch / "-".join(map(str, (job, *sizes.values())))
    if job == "leakage":
        from jaxsec.data.field_notes import field_notes

        if not (scratch / "model").exists():
            inputs.language_model(scratch / "model", field_notes(1000), MEMBERS)
        # Half is the training text, whose first records the model has learnt.
        halves = np.split(np.array(field_notes(sizes["records"])), 2)
        files = stem.with_suffix(".own.txt"), stem.with_suffix(".like.txt")
        for file, half in zip(files, halves, strict=True):
            file.write_text("\n".join(half))
        return [
            job,
            "--model",
            scratch / "model",
            "--training-text",
            files[0],
            "--auxiliary",
            files[1],
        ]
    x, y = inputs.pictures(sizes["images"], 16) if job == "backdoor" else inputs.table(**sizes)
    np.savez(data := stem.with_suffix(".npz"), x=x, y=y)
    if job == "backdoor":
        return [job, data, "--source=1", "--target=0"]
    return ["poison", data, "--model", job]


def evaluation(job, given):
    """The Python call that the command's arguments stand for, with its input already read."""
    import jax

    from jaxsec import backdoor, data, leakage, models, poisoning
    from jaxsec.data.text import load_corpus
    from jaxsec.models import language

    key = jax.random.key(0)
    if job == "leakage":
        model, corpus = language.load(given[2]), load_corpus(given[6], training=given[4])
        return lambda: leakage.evaluate(key, model, corpus)
    dataset = data.load(given[1])
    if job == "backdoor":
        return lambda: backdoor.evaluate(key, models.cnn(dataset), dataset, backdoor.Config(1, 0))
    model = models.mlp(dataset) if job == "mlp" else getattr(models, job.replace("-", "_"))()
    return lambda: poisoning.evaluate(key, model, dataset)


def cold_and_warm(job, size, given):
    run, results = evaluation(job, given), []
    for state in ("cold", "warm"):
        with compilation() as spent:
            seconds, report = timed(run)
        results.append(
            Result(
                f"evaluate, {job}, {state}", size, seconds=[seconds], memory=peak_memory(), **spent
            )
        )
        results[-1].quality["damage"] = report.damage
    return results


def in_a_new_process(function, *given):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *given).result()


def twice(name, size, given, scratch):
    """A command with an empty compilation cache, and then again."""
    for turn in ("first", "second"):
        cache = scratch / f"cache {name} {size}"
        yield command(f"command, {name}, {turn}", size, given, scratch / "out", cache)[0]


def run(settings):
    show_help = [sys.executable, "-m", "jaxsec", "--help"]
    yield Result("--help", seconds=repeated(lambda: subprocess.check_output(show_help)))
    for job, sizes in USUAL.items():
        given = arguments(job, sizes, settings.scratch)
        yield from in_a_new_process(cold_and_warm, job, "usual", given)
        yield from twice(job, "usual", given, settings.scratch)
    config = settings.scratch / "sweep.toml"
    config.write_text("command = 'poison'\n[options]\ndata = 'digits'\n[grid]\nC = [0.1, 1, 10]")
    yield from twice("sweep", "three cells", ["sweep", config], settings.scratch)


def growth(settings):
    """Each size in turn at ten times the usual. Read it against the `interfaces` group."""
    for job, dimensions in GROWN.items():
        for turn, dimension in enumerate(dimensions):
            sizes, size = USUAL[job] | {dimension: 10 * USUAL[job][dimension]}, f"10× {dimension}"
            given = arguments(job, sizes, settings.scratch)
            yield from in_a_new_process(cold_and_warm, job, size, given)
            if not turn:
                yield command(f"command, {job}, first", size, given, settings.scratch / "out")[0]
