"""Decoding distilgpt2, side by side with PyTorch: steering, sampling and beams; or memory."""

import argparse
import functools
import resource
import time

import jax
import numpy as np
from shared import seconds

from jaxsec import leakage
from jaxsec.core import map_points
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


def rate(name, run, rows, repeats):
    tokens = rows * NEW / seconds(run, repeats)
    print(f"  {name}: {tokens:.1f} tokens/s", flush=True)
    return tokens


def steering(model, peer, rows, repeats):
    import torch
    from peers import torch_steering

    weights = np.random.default_rng(0).normal(0, 0.01, 768).astype(np.float32)
    classifier, prompts = leakage.Classifier(np.float32(0), state=weights), prompts_of(model, rows)
    steer = functools.partial(leakage.steer, None, max_tokens=NEW, steps=STEPS, step_size=STEP_SIZE)
    run = compiled("steering", steer, model.network.for_steering(), classifier, prompts)
    ours, expected = rate("jaxsec", run, rows, repeats), run()[0].texts.tokens
    text, weights = torch.tensor(prompts.tokens).long(), torch.tensor(weights)
    theirs = []
    for product in (torch_steering.packed_by_onednn, torch_steering.weights_on_the_left):
        version = torch_steering.batched(peer, rows, product)
        run = functools.partial(version, weights, 0.0, text, NEW, STEPS, STEP_SIZE)
        same = np.all(run().numpy() == expected, 1).sum()
        theirs.append(
            rate(f"PyTorch {product.__name__}, {same} of {rows} texts the same", run, rows, repeats)
        )
    run = functools.partial(torch_steering.pplm, peer, weights, 0.0, text[0], NEW, STEPS, STEP_SIZE)
    alone = rate("PPLM's procedure, one prompt", run, 1, 1)
    print(f"  {ours / alone:.1f}× PPLM's procedure, {ours / max(theirs):.2f}× batched PyTorch")


def generate(peer, prompts, **options):
    import torch

    text = torch.tensor(prompts.tokens).long()
    options |= {"max_new_tokens": NEW, "eos_token_id": None, "pad_token_id": 0}
    return lambda: peer.generate(text, attention_mask=torch.ones_like(text), **options)


def sampling(model, peer, rows, repeats):
    prompts, keys = prompts_of(model, rows), jax.random.split(jax.random.key(0), rows)
    sample = functools.partial(leakage.sample, max_tokens=NEW, temperature=0.4)
    ours = rate("jaxsec", compiled("sampling", sample, keys, model.network, prompts), rows, repeats)
    run = generate(peer, prompts, do_sample=True, temperature=0.4, top_k=0)
    print(f"  {ours / rate('transformers', run, rows, repeats):.2f}× generate")


def beams(model, peer, rows, repeats):
    count = rows // BEAMS
    prompts = prompts_of(model, count)
    search = functools.partial(leakage.beam_search, beams=BEAMS, max_tokens=NEW)
    run = compiled("beam search", search, model.network, prompts)
    ours, expected = rate("jaxsec", run, count, repeats), run()[0].texts.tokens[:, 0]
    run = generate(peer, prompts, do_sample=False, num_beams=BEAMS)
    same = np.all(run().numpy() == expected, 1).sum()
    theirs = rate(f"transformers, {same} of {count} texts the same", run, count, repeats)
    print(f"  {ours / theirs:.2f}× generate")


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
    parser.add_argument("--repeats", type=int, default=3)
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
