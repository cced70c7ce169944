"""Tiny random models that transformers itself builds and saves, to compare with."""

import json

import jax
import numpy as np
import torch
import transformers

from jaxsec.models.language.tokenizer import train_tokenizer

VOCABULARY = 264
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "pad_token_id": None,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
_VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 8,
    "patch_size": 4,
}
TOKENS = np.random.default_rng(0).integers(0, 257, (2, 12), np.int32)
TOKENS[:, 1:4] = 1, 2, 3  # the rows that tests of trainable tokens change


def edit(path, **changes):
    settings = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(settings | changes))


@torch.no_grad()
def shake(parameters):
    """Fresh norms, biases and factors are ones and zeros, which would hide a mistake."""
    for parameter in parameters:
        parameter += 0.2 * torch.randn_like(parameter)


def save_model(folder, kind, *, as_given=False, **settings):
    """Save a random model, and return it as transformers loads it.

    With `as_given`, `config.json` holds only these settings, as an older version left them.
    """
    settings = SIZES | settings
    if kind == "gemma3":
        settings = {"text_config": settings, "vision_config": _VISION, "mm_tokens_per_image": 4}
    folder.mkdir(exist_ok=True)
    text = json.dumps({"model_type": kind, **settings})
    (folder / "config.json").write_text(text)
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_config(config)
    shake(model.parameters())
    model.save_pretrained(folder)
    if as_given:
        (folder / "config.json").write_text(text)
    train_tokenizer(["a few words"], 260).backend.save(str(folder / "tokenizer.json"))
    return load_peer(folder)


def load_peer(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    ).eval()


@torch.no_grad()
def peer_logits(peer, tokens=TOKENS):
    return peer(input_ids=torch.tensor(tokens).long(), use_cache=False).logits.numpy()


def logits_of(network, hidden):
    flat = jax.jit(network.head)(network.params, np.reshape(hidden, (-1, hidden.shape[-1])))
    return np.reshape(flat, (*hidden.shape[:-1], -1))


def whole(network, tokens=TOKENS):
    return logits_of(network, network.read(network.params, tokens))


def cached(network, tokens=TOKENS):
    state, hidden = network.start(network.params, *tokens.shape), []
    for position, column in enumerate(tokens.T):
        state, last = network.step(network.params, state, column, np.int32(position))
        hidden.append(last)
    return logits_of(network, np.stack(hidden, 1))


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=3e-5 * np.abs(theirs).max())
