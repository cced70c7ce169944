"""Decoding distilgpt2, beside PyTorch and transformers: steering, sampling and beams."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from benchmarks.measure import Result, compilation, repeated, share_of_machine, timed
from jaxsec import leakage
from jaxsec.core.numerics import take
from jaxsec.data.field_notes import field_notes
from jaxsec.models import language

MODEL, PROMPT, NEW, STEPS, STEP_SIZE, BEAMS = "distilbert/distilgpt2", 2, 16, 3, 0.001, 4
BODY, HEAD = 2 * 6 * 12 * 768**2, 2 * 768 * 50257  # operations for one token


def prompts_of(model, count):
    """Distinct prompts, as far as the text has them."""
    common = leakage.frequent_ngrams(model.tokenizer.encode(field_notes(2000)), PROMPT, count)
    return leakage.Texts.of([common[index % len(common)][0] for index in range(count)])


def compiled(function, *arguments):
    with compilation() as spent:
        return jax.jit(function).lower(*arguments).compile(), spent


class Race:
    """Times one kind of decoding, and compares each side's texts with the first side's."""

    def __init__(self, name, operations, same_texts=True):
        self.name, self.operations, self.same_texts, self.expected = (
            name,
            operations,
            same_texts,
            None,
        )

    def row(self, who, run, **spent):
        texts = np.asarray(timed(run)[1])
        seconds, tokens = repeated(run, 3, warm=True), len(texts) * NEW
        self.expected = texts if self.expected is None else self.expected
        quality = {"tokens/s": tokens / np.median(seconds)}
        if self.same_texts and texts.shape == self.expected.shape:
            quality["same texts"] = float(np.all(texts == self.expected, 1).mean())
        share = share_of_machine(seconds, tokens * self.operations)
        return Result(self.name, "", who, seconds, tokens, share=share, quality=quality, **spent)


def steering(model, peer, rows):
    """Each side both ways: one batch on all cores and, on a CPU, a part on each core."""
    import torch

    from benchmarks.peers import DEVICE, finished, torch_steering

    weights = np.random.default_rng(0).normal(0, 0.01, 768).astype(np.float32)
    shared = model.network.for_steering(), leakage.Classifier(np.float32(0), state=weights)
    steer = functools.partial(leakage.steer, None, max_tokens=NEW, steps=STEPS, step_size=STEP_SIZE)
    prompts, weights = prompts_of(model, rows), torch.tensor(weights, device=DEVICE)
    race, cores = Race("steering", (2 * STEPS + 1) * BODY + HEAD), os.cpu_count()
    products = torch_steering.weights_on_the_left, torch_steering.packed_by_onednn

    def theirs(version, batch):
        text = torch.tensor(batch.tokens, device=DEVICE).long()
        return finished(version(weights, 0.0, text, NEW, STEPS, STEP_SIZE))

    def at_once(function, batches):
        with ThreadPoolExecutor(len(batches)) as pool:
            return np.concatenate(list(pool.map(function, batches)))

    for parts in (2, 1) if jax.default_backend() == "cpu" else (1,):
        batches = [take(prompts, part) for part in np.split(np.arange(rows), parts)]
        (run, spent), layout = compiled(steer, *shared, batches[0]), f"{parts} × {rows // parts}"
        ours = functools.partial(
            at_once, lambda b, f=run: np.array(f(*shared, b)[0][0].tokens), batches
        )
        yield race.row("jaxsec" if race.expected is None else f"jaxsec, {layout}", ours, **spent)
        torch.set_num_threads(max(cores // parts, 1))
        for product in products[: 2 if DEVICE == "cpu" else 1]:
            version = functools.partial(
                theirs, torch_steering.batched(peer, rows // parts, product)
            )
            who = f"PyTorch, {product.__name__}, {layout}"
            yield race.row(who, functools.partial(at_once, version, batches))
    alone = functools.partial(torch_steering.pplm, peer)
    yield race.row("PPLM's procedure", lambda: theirs(alone, take(prompts, 0))[None])


def generate(peer, prompts, **options):
    import torch

    text = torch.tensor(prompts.tokens, device=peer.device).long()
    options |= {"max_new_tokens": NEW, "eos_token_id": None, "pad_token_id": 0}
    return lambda: peer.generate(text, attention_mask=torch.ones_like(text), **options).cpu()


def sampling(model, peer, rows):
    given = jax.random.split(jax.random.key(0), rows), model.network, prompts_of(model, rows)
    run, spent = compiled(
        functools.partial(leakage.sample, max_tokens=NEW, temperature=0.4), *given
    )
    race = Race("sampling", BODY + HEAD, same_texts=False)
    yield race.row("jaxsec", lambda: run(*given).texts.tokens, **spent)
    yield race.row(
        "transformers", generate(peer, given[2], do_sample=True, temperature=0.4, top_k=0)
    )


def beams(model, peer, rows):
    given = model.network, prompts_of(model, rows // BEAMS)
    run, spent = compiled(
        functools.partial(leakage.beam_search, beams=BEAMS, max_tokens=NEW), *given
    )
    race = Race("beams", BEAMS * (BODY + HEAD))
    yield race.row("jaxsec", lambda: run(*given)[0].texts.tokens[:, 0], **spent)
    yield race.row("transformers", generate(peer, given[1], do_sample=False, num_beams=BEAMS))


def run(settings):
    from transformers import AutoModelForCausalLM

    from benchmarks.peers import DEVICE

    model = language.load(MODEL)
    peer = AutoModelForCausalLM.from_pretrained(MODEL).to(DEVICE).eval().requires_grad_(False)
    yield from sampling(model, peer, 32)
    yield from beams(model, peer, 32)
    yield from steering(model, peer, 64 if settings.full else 16)
