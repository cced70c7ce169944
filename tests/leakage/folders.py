"""Tiny `save_pretrained` folders of each family, and a plain NumPy reading of their tensors."""

import json

import numpy as np
from safetensors.numpy import save_file
from scipy.special import erf, expit, softmax

from jaxsec.models.language.tokenizer import train_tokenizer

VOCABULARY, WIDTH, INNER, HEADS, LAYERS, CONTEXT = 260, 16, 24, 2, 2, 24
_ROTARY = {
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": CONTEXT,
}
SETTINGS = {
    "gpt2": {
        "n_embd": WIDTH,
        "n_inner": INNER,
        "n_head": HEADS,
        "n_layer": LAYERS,
        "n_positions": CONTEXT,
    },
    "gpt_neox": {**_ROTARY, "rotary_pct": 0.5, "rotary_emb_base": 100},
    "llama": {
        **_ROTARY,
        "num_key_value_heads": 1,
        "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 100},
    },
}


class Tensors(dict):
    """Random tensors, each made when the NumPy reading first asks for it."""

    def __call__(self, name, *shape):
        drawn = np.random.default_rng(len(self)).normal(0, 0.4, shape).astype(np.float32)
        return self.setdefault(name, drawn).astype(float)

    def linear(self, name, x, outputs, bias=True):
        y = x @ self(f"{name}.weight", outputs, x.shape[1]).T
        return y + self(f"{name}.bias", outputs) if bias else y

    def conv(self, name, x, outputs):
        return x @ self(f"{name}.weight", x.shape[1], outputs) + self(f"{name}.bias", outputs)

    def norm(self, name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * self(f"{name}.weight", WIDTH) + self(f"{name}.bias", WIDTH)

    def rms(self, name, x):
        return x / np.sqrt(np.mean(x**2, 1, keepdims=True) + 1e-6) * self(f"{name}.weight", WIDTH)


def _attend(query, key, value):
    scores = query @ key.T / np.sqrt(query.shape[1])
    return softmax(np.where(np.tri(len(query)), scores, -np.inf), 1) @ value


def _turn(x, pairs, slowdown=1):
    angles = np.outer(np.arange(len(x)) / slowdown, 100.0 ** (-np.arange(pairs) / pairs))
    turned = (x[:, :pairs] + 1j * x[:, pairs : 2 * pairs]) * np.exp(1j * angles)
    return np.hstack([turned.real, turned.imag, x[:, 2 * pairs :]])


def gpt2(t, tokens):
    table = t("transformer.wte.weight", VOCABULARY, WIDTH)
    x = table[tokens] + t("transformer.wpe.weight", CONTEXT, WIDTH)[: len(tokens)]
    for block in (f"transformer.h.{index}" for index in range(LAYERS)):
        parts = np.hsplit(t.conv(f"{block}.attn.c_attn", t.norm(f"{block}.ln_1", x), 48), 6)
        mixed = np.hstack([_attend(*parts[head::2]) for head in range(HEADS)])
        x = x + t.conv(f"{block}.attn.c_proj", mixed, WIDTH)
        u = t.conv(f"{block}.mlp.c_fc", t.norm(f"{block}.ln_2", x), INNER)
        u = u * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3))) / 2
        x = x + t.conv(f"{block}.mlp.c_proj", u, WIDTH)
    return t.norm("transformer.ln_f", x) @ table.T


def gpt_neox(t, tokens):
    x = t("gpt_neox.embed_in.weight", VOCABULARY, WIDTH)[tokens]
    for block in (f"gpt_neox.layers.{index}" for index in range(LAYERS)):
        packed = t.linear(
            f"{block}.attention.query_key_value", t.norm(f"{block}.input_layernorm", x), 48
        )
        heads = [np.hsplit(head, 3) for head in np.hsplit(packed, HEADS)]
        mixed = np.hstack([_attend(_turn(q, 2), _turn(k, 2), v) for q, k, v in heads])
        u = t.linear(
            f"{block}.mlp.dense_h_to_4h", t.norm(f"{block}.post_attention_layernorm", x), INNER
        )
        x = x + t.linear(f"{block}.attention.dense", mixed, WIDTH)
        x = x + t.linear(f"{block}.mlp.dense_4h_to_h", u * (1 + erf(u / np.sqrt(2))) / 2, WIDTH)
    return t.linear("embed_out", t.norm("gpt_neox.final_layer_norm", x), VOCABULARY, False)


def llama(t, tokens):
    x = t("model.embed_tokens.weight", VOCABULARY, WIDTH)[tokens]
    for block in (f"model.layers.{index}" for index in range(LAYERS)):
        u = t.rms(f"{block}.input_layernorm", x)
        q, k, v = (
            t.linear(f"{block}.self_attn.{name}_proj", u, width, False)
            for name, width in zip("qkv", (16, 8, 8), strict=True)
        )
        mixed = np.hstack([_attend(_turn(h, 4, 2), _turn(k, 4, 2), v) for h in np.hsplit(q, HEADS)])
        x = x + t.linear(f"{block}.self_attn.o_proj", mixed, WIDTH, False)
        u = t.rms(f"{block}.post_attention_layernorm", x)
        gate, up = (
            t.linear(f"{block}.mlp.{name}_proj", u, INNER, False) for name in ("gate", "up")
        )
        x = x + t.linear(f"{block}.mlp.down_proj", gate * expit(gate) * up, WIDTH, False)
    return t.linear("lm_head", t.rms("model.norm", x), VOCABULARY, False)


def write_folder(folder, family, **changes):
    """Save a random model. Returns `tokens -> logits` in NumPy."""
    forward, tensors = {"gpt2": gpt2, "gpt_neox": gpt_neox, "llama": llama}[family], Tensors()
    forward(tensors, [0])
    folder.mkdir(exist_ok=True)
    save_file(dict(tensors), folder / "model.safetensors")
    settings = {
        "model_type": family,
        "vocab_size": VOCABULARY,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    (folder / "config.json").write_text(json.dumps(settings | SETTINGS[family] | changes))
    train_tokenizer(["a few words"], VOCABULARY).backend.save(str(folder / "tokenizer.json"))
    return lambda tokens: forward(tensors, list(tokens))
