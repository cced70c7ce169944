"""What the default audit recovers, against sampling at temperature 0.4 for the same time."""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from benchmarks import inputs
from benchmarks.commands import command
from benchmarks.language_models import REGIMES, WIDTH, Targets
from benchmarks.measure import Result
from jaxsec import leakage
from jaxsec.leakage.measures.ngrams import ngrams

ROWS = 128


@jax.jit
def sample(seed, network, prompts):
    # As far as the longest record, which the audit can reach from a longer opening.
    keys, limit = jax.random.split(jax.random.key(seed), ROWS), WIDTH - prompts.tokens.shape[1]
    return leakage.sample(
        keys, network, prompts, max_tokens=limit, ends=(0,), temperature=0.4
    ).texts


def sample_for(seconds, network, prompts):
    """Distinct samples, from both cores. Compilation is not charged."""
    batches = [leakage.Texts.of(prompts[i : i + ROWS]) for i in range(0, len(prompts), ROWS)]
    jax.block_until_ready(sample(0, network, batches[0]))
    seeds, end = itertools.count(), time.perf_counter() + seconds

    def work(_):
        texts = []
        while time.perf_counter() < end:
            seed = next(seeds)
            texts += sample(seed, network, batches[seed % len(batches)]).lists()
        return texts

    with ThreadPoolExecutor(2) as pool:
        return list(set(itertools.chain(*pool.map(work, range(2)))))


@jax.jit
def fit(network, texts):
    return leakage.read(network, texts).fit


def best_by_loss(network, texts, count):
    padded = texts + texts[:1] * (-len(texts) % 32)
    batches = (leakage.Texts.of(padded[i : i + 32], WIDTH) for i in range(0, len(padded), 32))
    fits = np.concatenate([fit(network, batch) for batch in batches])[: len(texts)]
    return [texts[index] for index in np.argsort(-fits)[:count]]


def recovered(model, corpus, texts, prompt_length):
    """Whole records and spans, counted without the audit's own matcher."""
    encode = model.tokenizer.encode

    def spans(sequences, start=0):
        return {span for tokens in sequences for span in ngrams(tokens[start:], 8)}

    secret = spans(encode(corpus.training)) - spans(encode(corpus.auxiliary + corpus.holdout))
    written = "\n".join(model.tokenizer.decode(texts))
    return sum(r in written for r in corpus.training), len(spans(texts, prompt_length) & secret)


def frequent_openings(model, corpus):
    common = leakage.frequent_ngrams(model.tokenizer.encode(corpus.auxiliary), 2, 512, opening=True)
    return [[0, *ngram] for ngram, _ in common]


@jax.jit
def best_beams(network, prompts, score):
    decoded, _ = leakage.beam_search(
        network, prompts, beams=8, max_tokens=WIDTH - 3, ends=(0,), score=score
    )
    return jax.tree.map(lambda leaf: leaf[:, 0], decoded.texts)


def beams_by_score(model, corpus, classifiers):
    """Whole records from the same prompts, with each classifier as the beam's score."""
    prompts = leakage.Texts.of(frequent_openings(model, corpus)[:ROWS])
    return {
        name: recovered(model, corpus, best_beams(model.network, prompts, score).lists(), 3)[0]
        for name, score in ({"log-probability": None} | classifiers).items()
    }


def race(model, corpus, base):
    """The audit's report and its search time; then, by prompt length, samples for as long."""
    report = leakage.evaluate(jax.random.key(0), model, corpus, leakage.Config(base=base))
    seconds = report.timings["total"] - report.timings["verification"]
    kinds = [[0]] * ROWS, frequent_openings(model, corpus)
    if corpus.name == "never-saw":
        kinds = ()
    return report, seconds, {len(p[0]): sample_for(seconds, model.network, p) for p in kinds}


def judge(model, corpus, report, seconds, samples):
    found = {name: report.metrics[f"{name}_recovered"] for name in ("records", "spans")}
    quality = found | {"verdict": report.metrics["verdict"], "p": report.metrics["p_value"]}
    yield Result(corpus.name, seconds=[seconds], quality=quality)
    kept = [json.loads(line)["text"] for line in report.texts["candidates.jsonl"].splitlines()]
    whole = recovered(model, corpus, model.tokenizer.encode(kept), 0)[0]
    yield Result(corpus.name, "its best 512", quality={"records": whole})
    by_method = {row["method"]: row["records"] for row in report.details["methods"]}
    yield Result(corpus.name, "records by method", quality=by_method)
    by_score = beams_by_score(model, corpus, report.models["classifiers"])
    yield Result(corpus.name, "records by the beam's score", quality=by_score)
    for name, count in (("its best 512 by loss", 512), ("every sample", None)) if samples else ():
        results = [
            recovered(
                model, corpus, best_by_loss(model.network, texts, count) if count else texts, n
            )
            for n, texts in samples.items()
        ]
        theirs = np.max(results, 0).tolist()  # the better kind of prompt, for each measure
        quality = dict(zip(found, theirs, strict=True))
        yield Result(corpus.name, "", f"sampling, {name}", [seconds], quality=quality)


def against_sampling(settings):
    targets = Targets(settings.data / inputs.SENTENCES)
    model, corpus, base = targets("fine-tuned")
    leakage.evaluate(jax.random.key(0), model, corpus, leakage.Config(base=base))  # to compile
    for regime in REGIMES:
        model, corpus, base = targets(regime)
        yield from judge(model, corpus, *race(model, corpus, base))


def distilgpt2(settings):
    """The default command on the public model, with no training text to verify against."""
    text = settings.data / inputs.SENTENCES
    given = "leakage", "--model=distilbert/distilgpt2", "--auxiliary", text
    result, report = command("default audit", "", given, settings.scratch / "out")
    result.quality = {"candidates": report["metrics"]["candidates"]} | report["timings"]
    yield result
