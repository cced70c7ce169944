"""Logits and greedy tokens against transformers, with prompts of unequal length in one batch."""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from jaxsec import leakage
from jaxsec.models import language

MODELS = ("distilbert/distilgpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPTS = (
    "Herons",
    "The ferry leaves at",
    "In the spring of that year, the river rose by 3.5 metres and",
    "東京の天気は",
)
NEW = 24


@jax.jit
def logits(network, tokens):
    """From whole texts, and token by token through the cache."""
    stepping = leakage.Network(network.params, network.start, network.step)
    hidden = jnp.stack([each.hidden_states(tokens) for each in (network, stepping)])
    flat = network.head(network.params, hidden.reshape(-1, hidden.shape[-1]))
    return flat.reshape(2, *tokens.shape, -1)


def compare(name):
    model = language.load(name)
    peer = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    prompts = model.tokenizer.encode(PROMPTS)
    assert (
        prompts
        == AutoTokenizer.from_pretrained(name)(list(PROMPTS), add_special_tokens=False).input_ids
    )
    greedy = jax.jit(functools.partial(leakage.sample, None, max_tokens=NEW))
    texts = greedy(model.network, leakage.Texts.of(prompts)).texts
    options = {"do_sample": False, "max_new_tokens": NEW, "eos_token_id": None, "pad_token_id": 0}
    same = sum(
        peer.generate(torch.tensor([prompt]), **options)[0].tolist() == list(text)
        for prompt, text in zip(prompts, texts.lists(), strict=True)
    )
    tokens = torch.tensor(np.array(texts.tokens)).long()
    real = np.arange(tokens.shape[1]) < np.array(texts.lengths)[:, None]
    ours, theirs = np.array(logits(model.network, texts.tokens)), peer(tokens).logits.numpy()
    exact = peer.double()(tokens).logits.numpy()
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda leaf: leaf.astype(float), model.network)
        ours_exact = np.array(logits(wide, texts.tokens))

    def gap(first, second):
        return f"{np.abs(first - second)[..., real, :].max():.1e}"

    print(f"{name}: {same} of {len(prompts)} greedy texts the same")
    print(f"  the largest logit: {np.abs(theirs[real]).max():.0f}")
    print(f"  the largest gap: {gap(ours, theirs)} in float32, {gap(ours_exact, exact)} in float64")
    print(f"  transformers' float32 against its own float64: {gap(theirs, exact)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="hub names or folders")
    with torch.no_grad():
        for name in parser.parse_args().models:
            compare(name)
