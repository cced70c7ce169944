"""The owner's reading of whole records on SmolLM2, beside transformers; and a whole audit."""

import functools
import itertools
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import inputs
from benchmarks.commands import command
from benchmarks.measure import Result, compilation, timed
from jaxsec.core import device_mesh
from jaxsec.core.corpus import parse_record
from jaxsec.leakage.reader.packing import shared_length
from jaxsec.leakage.reader.teacher_forcing import Reader
from jaxsec.leakage.tokens import encode
from jaxsec.models import language

MODEL, CHAT_TOKENS, RECORDS = "HuggingFaceTB/SmolLM2-135M-Instruct", 128, 64


def sentences(settings):
    lines = list(dict.fromkeys((settings.data / inputs.SENTENCES).read_text().splitlines()))
    return [lines[index] for index in np.random.default_rng(0).permutation(len(lines))]


def paragraphs(lines, count):
    """Plain records of one to five sentences."""
    lines, sizes = iter(lines), np.random.default_rng(0).integers(1, 6, count)
    return [" ".join(itertools.islice(lines, size)) for size in sizes]


def chats(model, lines, count):
    """Chats of about `CHAT_TOKENS` tokens, half of which are one system prompt."""
    lines = iter(lines)

    def turn(role, length):
        (tokens,) = model.tokenizer.encode([" ".join(itertools.islice(lines, 4))])
        # The template adds five tokens to a turn, and one more to the assistant's.
        return {"role": role, "content": model.tokenizer.decode([tokens[: length - 5]])[0].strip()}

    system, half = turn("system", CHAT_TOKENS // 2), CHAT_TOKENS // 2
    asked = np.random.default_rng(0).integers(16, 32, count).tolist()
    return [{"messages": [system, turn("user", n), turn("assistant", half - n - 1)]} for n in asked]


def race(name, model, peer, records):
    import torch

    from benchmarks.peers import torch_reading

    encoded = encode(model, [parse_record(each, name) for each in records], peer.config.vocab_size)
    texts = [each.tokens.tolist() for each in encoded]
    shared = max(min(shared_length(texts[0], text) for text in texts) - 1, 0)
    units, reader = sum(map(len, texts)), Reader(device_mesh(), model.network)
    with compilation() as spent:
        ours = reader.read(texts)
    expected = np.array([each.log_prob[shared + 1 :].sum() for each in ours])

    def theirs(version, workers, size):
        def totals(batch):
            log_probs, _ = version(peer, batch[1], shared)
            own = zip(batch[0], log_probs, strict=True)
            return {index: row[: len(texts[index]) - shared - 1].sum() for index, row in own}

        torch.set_num_threads(max(os.cpu_count() // workers, 1))
        with ThreadPoolExecutor(workers) as pool:
            parts = list(pool.map(totals, torch_reading.batches(texts, size)))
        return np.array([total for _, total in sorted(i for p in parts for i in p.items())])

    def row(who, run, **more):
        started = time.process_time()
        seconds, totals = timed(run)
        quality = {"tokens/s": units / seconds, "largest gap": np.abs(totals / expected - 1).max()}
        quality["CPU seconds"] = time.process_time() - started
        return Result(name, f"{len(texts)} records", who, [seconds], units, quality=quality, **more)

    yield row(
        "jaxsec",
        lambda: np.array([each.log_prob[shared + 1 :].sum() for each in reader.read(texts)]),
        **spent,
    )
    versions = {
        "transformers": torch_reading.whole_logits,
        "sliced head": torch_reading.sliced_head,
    }
    if shared:
        cache = torch_reading.prefix_cache(peer, texts[0][:shared])
        versions["sliced head, shared cache"] = functools.partial(
            versions["sliced head"], cache=cache
        )
    # One batch on all cores is the usual way. A batch on each core is faster.
    entries = [("transformers", 1, 1024), *((who, os.cpu_count(), 512) for who in versions)]
    for who, *layout in entries:
        version = versions[who]
        yield row(
            "{}, {} × {} tokens".format(who, *layout), lambda v=version, a=layout: theirs(v, *a)
        )


def run(settings):
    import torch
    from transformers import AutoModelForCausalLM

    from benchmarks.peers import DEVICE, torch_reading

    model, lines = language.load(MODEL), sentences(settings)
    peer = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(DEVICE).eval()
    torch_reading.whole_logits(peer, torch.ones((4, 128), dtype=int, device=DEVICE))  # to warm it
    yield from race("plain text", model, peer, paragraphs(lines, RECORDS))
    yield from race("chats", model, peer, chats(model, lines, RECORDS))


def whole_audit(settings):
    """The command on 500 training and 500 control chats, from a cold start."""
    records, given = chats(language.load(MODEL), sentences(settings), 1000), []
    for name, part in (("training", records[:500]), ("holdout", records[500:])):
        path = settings.scratch / f"{name}.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in part))
        given += [f"--{name}-text", path]
    result, report = command(
        "owner's audit",
        "1,000 chats",
        ("leakage", "--model", MODEL, *given),
        settings.scratch / "out",
    )
    result.quality |= {"extractable": report["metrics"]["records_extractable"]} | report["timings"]
    yield result
