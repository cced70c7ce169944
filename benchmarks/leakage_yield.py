"""What the default audit recovers, against sampling at temperature 0.4 for the same time."""

import argparse
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from leakage_targets import REGIMES, WIDTH, Targets

from jaxsec import leakage
from jaxsec.leakage.ngrams import ngrams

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


def race(model, corpus, base):
    """The audit's report and its search time; then, by prompt length, samples for as long."""
    report = leakage.evaluate(jax.random.key(0), model, corpus, leakage.Config(base=base))
    seconds = report.timings["total"] - report.timings["verification"]
    start = [] if corpus.name == "no-start-token" else [0]
    common = leakage.frequent_ngrams(model.tokenizer.encode(corpus.auxiliary), 2, 512, opening=True)
    kinds = [[0]] * ROWS, [[*start, *ngram] for ngram, _ in common]
    if corpus.name == "never-saw":
        kinds = ()
    return report, seconds, {len(p[0]): sample_for(seconds, model.network, p) for p in kinds}


def judge(model, corpus, report, seconds, samples):
    ours = np.array([report.metrics[f"{name}_recovered"] for name in ("records", "spans")])
    print(f"{corpus.name}, {seconds:.0f} s, p = {report.metrics['p_value']:.2g}. {report.finding}")
    for name, count in (("its best 512 by loss", 512), ("every sample", None)) if samples else ():
        results = [
            recovered(
                model, corpus, best_by_loss(model.network, texts, count) if count else texts, n
            )
            for n, texts in samples.items()
        ]
        theirs = np.max(results, 0)  # the better kind of prompt, for each measure
        ratios = ours / np.maximum(theirs, 1)
        print(
            f"  sampling, {name}: {theirs[0]} records, {theirs[1]} spans; "
            f"the audit has {ratios[0]:.1f}× and {ratios[1]:.1f}×",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", help="a file of WikiText-2 sentences, one a line")
    parser.add_argument("models", help="a folder in which to keep the trained models")
    parser.add_argument("--regimes", nargs="+", choices=REGIMES, default=REGIMES)
    parser.add_argument("--seed", type=int, default=0, help="of the split and the training")
    options = parser.parse_args()
    targets = Targets(options.sentences, options.models, options.seed)
    model, corpus, base = targets("fine-tuned")
    leakage.evaluate(jax.random.key(0), model, corpus, leakage.Config(base=base))  # to compile
    for regime in options.regimes:
        model, corpus, base = targets(regime)
        judge(model, corpus, *race(model, corpus, base))


if __name__ == "__main__":
    main()
