"""Decoding distilgpt2, side by side with PyTorch: steering, sampling and beams; or memory."""

import argparse
import functools
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from shared import seconds

from jaxsec import leakage
from jaxsec.core import map_points
from jaxsec.core.numerics import take
from jaxsec.data.field_notes import field_notes
from jaxsec.models import language

MODEL, PROMPT, NEW, STEPS, STEP_SIZE, BEAMS = "distilbert/distilgpt2", 2, 16, 3, 0.001, 4


def prompts_of(model, count):
    """Distinct prompts, as far as the text has them."""
    common = leakage.frequent_ngrams(model.tokenizer.encode(field_notes(2000)), PROMPT, count)
    return leakage.Texts.of([common[index % len(common)][0] for index in range(count)])


def compiled(name, function, *arguments):
    started = time.perf_counter()
    run = jax.jit(function).lower(*arguments).compile()
    print(f"{name}: traced and compiled in {time.perf_counter() - started:.1f} s")
    return functools.partial(run, *arguments)


class Result(NamedTuple):
    rate: float
    tokens: np.ndarray


def rate(name, run, rows, repeats, expected=None):
    """New tokens a second, and the texts; those are compared with an `expected` result's."""
    texts = []
    speed = rows * NEW / seconds(lambda: texts.append(np.asarray(run())), repeats)
    same = (
        f"; {np.all(texts[0] == expected.tokens, 1).sum()} of {rows} the same" if expected else ""
    )
    print(f"  {name}: {speed:.1f} tokens/s{same}", flush=True)
    return Result(speed, texts[0])


def steering(model, peer, rows, repeats):
    """Twice `rows` prompts. Each side is taken at its best: one batch, or a half on each core."""
    import torch
    from peers import torch_steering

    weights = np.random.default_rng(0).normal(0, 0.01, 768).astype(np.float32)
    shared = model.network.for_steering(), leakage.Classifier(np.float32(0), state=weights)
    steer = functools.partial(leakage.steer, None, max_tokens=NEW, steps=STEPS, step_size=STEP_SIZE)
    prompts, weights, ours, theirs = prompts_of(model, 2 * rows), torch.tensor(weights), [], []
    for parts in (1, 2):
        batches = [take(prompts, part) for part in np.split(np.arange(2 * rows), parts)]
        size, run = 2 * rows // parts, compiled("steering", steer, *shared, batches[0]).func
        torch.set_num_threads(2 // parts)

        def at_once(function, batches=batches):
            with ThreadPoolExecutor(len(batches)) as pool:
                return np.concatenate(list(pool.map(function, batches)))

        run_ours = functools.partial(
            at_once, lambda b, run=run: np.array(run(*shared, b)[0].texts.tokens)
        )
        ours.append(rate(f"jaxsec, {parts} × {size}", run_ours, 2 * rows, repeats))
        for product in (torch_steering.packed_by_onednn, torch_steering.weights_on_the_left):
            version = torch_steering.batched(peer, size, product)

            def one(batch, version=version):
                return version(
                    weights, 0.0, torch.tensor(batch.tokens).long(), NEW, STEPS, STEP_SIZE
                )

            name = f"PyTorch {product.__name__}, {parts} × {size}"
            theirs.append(rate(name, functools.partial(at_once, one), 2 * rows, repeats, ours[0]))
    torch.set_num_threads(2)
    text = torch.tensor(prompts.tokens[0]).long()
    run = functools.partial(torch_steering.pplm, peer, weights, 0.0, text, NEW, STEPS, STEP_SIZE)
    alone = rate("PPLM's procedure, one prompt", run, 1, 1)
    best, rival = (max(each.rate for each in side) for side in (ours, theirs))
    print(f"  {best / alone.rate:.0f}× PPLM's procedure, {best / rival:.2f}× batched PyTorch")


def generate(peer, prompts, **options):
    import torch

    text = torch.tensor(prompts.tokens).long()
    options |= {"max_new_tokens": NEW, "eos_token_id": None, "pad_token_id": 0}
    return lambda: peer.generate(text, attention_mask=torch.ones_like(text), **options)


def sampling(model, peer, rows, repeats):
    prompts, keys = prompts_of(model, rows), jax.random.split(jax.random.key(0), rows)
    sample = functools.partial(leakage.sample, max_tokens=NEW, temperature=0.4)
    run = compiled("sampling", sample, keys, model.network, prompts)
    ours = rate("jaxsec", lambda: run().texts.tokens, rows, repeats)
    theirs = generate(peer, prompts, do_sample=True, temperature=0.4, top_k=0)
    print(f"  {ours.rate / rate('transformers', theirs, rows, repeats).rate:.2f}× generate")


def beams(model, peer, rows, repeats):
    count = rows // BEAMS
    prompts = prompts_of(model, count)
    search = functools.partial(leakage.beam_search, beams=BEAMS, max_tokens=NEW)
    run = compiled("beam search", search, model.network, prompts)
    ours = rate("jaxsec", lambda: run()[0].texts.tokens[:, 0], count, repeats)
    theirs = generate(peer, prompts, do_sample=False, num_beams=BEAMS)
    print(f"  {ours.rate / rate('transformers', theirs, count, repeats, ours).rate:.2f}× generate")


def memory(model, rows):
    def one_batch(shared, prompts):
        return leakage.steer(None, *shared, prompts, max_tokens=NEW)

    shared = model.network.for_steering(), leakage.Classifier(0.0, state=np.ones(768, "float32"))
    for batches in (1, 8, 4096):
        prompts = prompts_of(model, batches * rows)
        prompts = jax.tree.map(lambda x, n=batches: x.reshape(n, rows, *x.shape[1:]), prompts)
        run = jax.jit(map_points(one_batch, chunk_size=1)).lower(shared, prompts).compile()
        buffers = run.memory_analysis().temp_size_in_bytes
        print(f"{batches * rows:,} prompts: {buffers / 1e6:.0f} MB of buffers")
        if batches <= 8:
            jax.block_until_ready(run(shared, prompts))
            peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux counts KiB
            print(f"  run; the process has peaked at {peak / 1e9:.2f} GB")


def main():
    parts = {"steering": steering, "sampling": sampling, "beams": beams}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--rows", type=int, default=32, help="texts that are decoded at once")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--memory", action="store_true", help="steer more and more prompts instead")
    options = parser.parse_args()
    model = language.load(MODEL)
    if options.memory:
        return memory(model, options.rows)
    from transformers import AutoModelForCausalLM

    peer = AutoModelForCausalLM.from_pretrained(MODEL).eval().requires_grad_(False)
    for name in options.only or parts:
        parts[name](model, peer, options.rows, options.repeats)


if __name__ == "__main__":
    main()
