"""Every family against transformers, on tiny random models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from jaxsec import leakage
from jaxsec.models import language
from jaxsec.models.language import attention, decoder, rating
from jaxsec.models.language.configuration import describe
from jaxsec.models.language.families import FAMILIES
from tests.models.pretrained import (
    SIZES,
    TOKENS,
    assert_close,
    cached,
    load_peer,
    logits_of,
    peer_logits,
    save_model,
    whole,
)

SLIDING = {"sliding_window": 5}
ALTERNATING = {**SLIDING, "layer_types": ["full_attention", "sliding_attention"]}
QWEN = {**SLIDING, "use_sliding_window": True, "max_window_layers": 1}
GEMMA = {**SLIDING, "head_dim": 6, "query_pre_attn_scalar": 3}
GEMMA3 = {
    **GEMMA,
    "sliding_window_pattern": 2,
    "rope_local_base_freq": 50,
    "rope_scaling": {"rope_type": "linear", "factor": 4.0},
    "attn_logit_softcapping": 1.0,
    "final_logit_softcapping": 3.0,
}
LONGROPE = {"short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 5.0, 9.0]}
PHI = {**SLIDING, "partial_rotary_factor": 0.75, "original_max_position_embeddings": 16}
MODELS = {
    "gpt2": {},
    "gpt_neox": {"rotary_pct": 0.5, "rotary_emb_base": 50},
    "llama": {"attention_bias": True, "mlp_bias": True, "head_dim": 6, "rope_theta": 50},
    "mistral": SLIDING,
    "ministral": {**ALTERNATING, "head_dim": 8},
    "qwen2": {**QWEN, "tie_word_embeddings": True},
    "qwen3": {**QWEN, "head_dim": 6, "attention_bias": True},
    "gemma2": {**GEMMA, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0},
    "gemma3_text": GEMMA3,
    "gemma3": GEMMA3,
    "phi3": {**PHI, "rope_scaling": {"type": "longrope", **LONGROPE}},
    "olmo2": {"attention_bias": True},
    "smollm3": {**SLIDING, "use_sliding_window": True, "no_rope_layer_interval": 2},
}


@pytest.mark.parametrize("kind", MODELS)
def test_each_family_matches_whole_cached_and_after_a_prefix(tmp_path, kind):
    expected = peer_logits(save_model(tmp_path, kind, **MODELS[kind]))
    network = language.load(tmp_path).network
    assert_close(whole(network), expected)
    assert_close(cached(network), expected)

    # Three tokens of a longer prefix, then two texts end to end in one row.
    prefix = network.read_prefix(network.params, TOKENS[0, :6])
    packed = np.r_[TOKENS[0, 3:5], TOKENS[0, 3:]][None]
    offsets = np.r_[:2, :9][None]
    hidden = network.read_after(network.params, prefix, 3, packed, offsets)
    assert_close(logits_of(network, hidden)[0], np.r_[expected[0, 3:5], expected[0, 3:]])


@pytest.mark.parametrize("kind", MODELS)
def test_the_settings_of_transformers_4_give_the_same_architecture(kind):
    old = SIZES | MODELS[kind]
    old = {"text_config": old} if kind == "gemma3" else old
    _, ours = describe({"model_type": kind, **old})
    assert ours == describe(transformers.AutoConfig.for_model(kind, **old).to_dict())[1]


@pytest.mark.parametrize("kind", [*FAMILIES, "gemma3"])
def test_absent_settings_have_the_defaults_of_transformers(kind):
    spelled_out = transformers.AutoConfig.for_model(kind).to_dict()
    assert describe({"model_type": kind}) == describe(spelled_out)


def scaled(rope_type, **parameters):
    trained = {"original_max_position_embeddings": 32, "rope_theta": 20.0, "factor": 4.0}
    return {"rope_scaling": {"rope_type": rope_type, **trained, **parameters}}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", scaled("llama3", low_freq_factor=1.0, high_freq_factor=4.0)),
        ("llama", scaled("dynamic")),
        ("llama", {"rope_parameters": {"rope_theta": 9.0}, **scaled("linear")}),
        ("llama", {"rope_theta": 50, "rotary_emb_base": 9, "rotary_pct": 0.5, **SLIDING}),
        ("qwen2", scaled("yarn") | SLIDING),
        ("qwen2", scaled("yarn", factor=None, truncate=False, beta_fast=4, attention_factor=1.5)),
        ("qwen2", scaled("yarn", mscale=2.0, mscale_all_dim=0.5)),
        ("mistral", {**ALTERNATING, "head_dim": 8}),
        ("gpt_neox", {"rope_theta": 9, "rotary_emb_base": 50, "partial_rotary_factor": 1.0}),
        ("gpt_neox", {"use_parallel_residual": False, "attention_bias": False, "rotary_pct": 1}),
        ("gemma3_text", GEMMA3),
        # These texts are longer than the trained context, so the long factors apply.
        ("phi3", MODELS["phi3"] | {"original_max_position_embeddings": 8}),
        ("phi3", PHI | {"rope_scaling": {"type": "su", **LONGROPE}}),
    ],
)
def test_rotary_settings_are_read_as_transformers_reads_them(tmp_path, kind, settings):
    expected = peer_logits(save_model(tmp_path, kind, as_given=True, **settings))
    assert_close(whole(language.load(tmp_path).network), expected)


@pytest.mark.parametrize("stored", ["another head", "the same head", "only the head"])
def test_a_tied_model_uses_the_tables_that_its_file_holds(tmp_path, stored):
    save_model(tmp_path, "llama", tie_word_embeddings=True)
    tensors = load_file(tmp_path / "model.safetensors")
    table = tensors["model.embed_tokens.weight"]
    tensors["lm_head.weight"] = (table[::-1] if stored == "another head" else table).copy()
    if stored == "only the head":
        del tensors["model.embed_tokens.weight"]
    save_file(tensors, tmp_path / "model.safetensors")
    network = language.load(tmp_path).network
    assert_close(whole(network), peer_logits(load_peer(tmp_path)))
    assert ("output" in network.params) == (stored == "another head")


def test_bfloat16_shards_give_the_float32_models_logits(tmp_path):
    peer = save_model(tmp_path, "gemma2", **MODELS["gemma2"])
    (tmp_path / "model.safetensors").unlink()
    peer.to(torch.bfloat16).save_pretrained(tmp_path, max_shard_size="10KB")
    assert_close(whole(language.load(tmp_path).network), peer_logits(load_peer(tmp_path)))


def test_a_long_text_is_read_in_chunks_with_its_gradient(tmp_path):
    length = 4 * attention._QUERIES_AT_ONCE + 150
    settings = {**QWEN, "sliding_window": 70, "max_position_embeddings": length}
    peer = save_model(tmp_path, "qwen2", **settings)
    network = language.load(tmp_path).network
    tokens = np.random.default_rng(0).integers(0, 257, (1, length))
    assert_close(whole(network, tokens), peer_logits(peer, tokens))

    peer.model(torch.tensor(tokens)).last_hidden_state[..., 0].sum().backward()
    gradient = jax.jit(jax.grad(lambda params: network.read(params, tokens)[..., 0].sum()))
    expected = peer.model.embed_tokens.weight.grad.numpy()
    assert_close(gradient(network.params)["tokens"]["weight"], expected)


def test_attention_needs_memory_in_proportion_to_the_length():
    network = decoder.network(describe({"model_type": "llama", **SIZES})[1])
    params = jax.eval_shape(network.initialize, jax.random.key(0))

    def working_bytes(length):
        tokens = jax.ShapeDtypeStruct((1, length), jnp.int32)
        return jax.jit(network.read).lower(params, tokens).compile().memory_analysis()

    assert working_bytes(8192).temp_size_in_bytes < 5 * working_bytes(2048).temp_size_in_bytes


def test_rating_in_slices_agrees_with_the_whole_softmax(tmp_path):
    vocabulary = 2 * rating._LOGITS_AT_ONCE + 7
    peer = save_model(tmp_path, "gemma2", **MODELS["gemma2"], vocab_size=vocabulary)
    network = language.load(tmp_path).network
    expected = torch.tensor(peer_logits(peer)).flatten(0, 1).log_softmax(1).numpy()
    tokens = np.r_[0, 1023, 1024, 2047, 2048, vocabulary - 1, expected[6:].argmax(1)]
    hidden = network.read(network.params, TOKENS).reshape(TOKENS.size, -1)
    log_prob, standardized, greedy = network.rate(network.params, hidden, tokens)
    own = expected[np.arange(len(tokens)), tokens]
    mean = np.average(expected, 1, np.exp(expected))
    variance = np.average((expected - mean[:, None]) ** 2, 1, np.exp(expected))
    assert_close(log_prob, own)
    assert_close(standardized, (own - mean) / np.sqrt(variance))
    assert greedy.tolist() == (tokens == expected.argmax(1)).tolist()


@pytest.mark.parametrize("kind", ["gemma2", "olmo2"])
def test_training_and_steering_work_through_the_new_switches(tmp_path, kind):
    peer = save_model(tmp_path, kind, **MODELS[kind])
    network = language.load(tmp_path).network

    def total(params):
        return network.head(params, network.read(params, TOKENS)[:, -1])[:, 7].sum()

    peer(torch.tensor(TOKENS).long()).logits[:, -1, 7].sum().backward()
    ours = jax.jit(jax.grad(total))(network.params)["blocks"][0]["mix"]["weight"]
    assert_close(ours, peer.model.layers[0].self_attn.o_proj.weight.grad.numpy())

    @jax.jit
    def steer(network):
        score = leakage.Classifier(0.0, state=jnp.ones(SIZES["hidden_size"]) / 9)
        return leakage.steer(None, network, score, leakage.Texts.of([[3, 4, 5]]), max_tokens=5)

    _, info = steer(network)
    assert info.loss_after < info.loss_before
