import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from jaxsec import leakage
from jaxsec.errors import InputError
from jaxsec.models import language
from tests.leakage.folders import SETTINGS, write_folder

PROMPTS = [(5,), (9, 200, 31, 7), (77, 3)]


@pytest.mark.parametrize("family", SETTINGS)
def test_each_family_matches_numpy_with_and_without_the_cache(tmp_path, family):
    by_hand = write_folder(tmp_path, family)
    network = language.load(tmp_path).network

    @jax.jit
    def run(network):
        texts = leakage.sample(None, network, leakage.Texts.of(PROMPTS), max_tokens=8).texts
        stepping = leakage.Network(network.params, network.start, network.step)
        hidden = [each.hidden_states(texts.tokens)[1] for each in (network, stepping)]
        return texts, [network.head(network.params, each) for each in hidden]

    texts, logits = run(network)
    for prompt, text in zip(PROMPTS, texts.lists(), strict=True):
        assert by_hand(text).argmax(1)[len(prompt) - 1 : -1].tolist() == list(text[len(prompt) :])
    np.testing.assert_allclose(logits, [by_hand(texts.lists()[1])] * 2, atol=1e-4)


def test_only_filled_slots_have_a_gradient_and_preparing_does_not_change_it(tmp_path):
    write_folder(tmp_path, "llama")
    network = language.load(tmp_path).network
    rng = np.random.default_rng(0)
    cache = jax.tree.map(lambda x: rng.normal(size=x.shape), network.start(network.params, 2, 6))

    @functools.partial(jax.grad, argnums=(0, 1))
    def gradient(cache, params):
        _, hidden = network.step(params, cache, jnp.array([4, 5]), jnp.int32(3))
        return network.head(params, hidden)[:, 7].sum()

    plain, prepared = (
        jax.jit(gradient)(cache, n.params) for n in (network, network.for_steering())
    )
    for leaf in jax.tree.leaves(plain[0]):
        assert np.all(leaf[:, :, :3] != 0) and np.all(leaf[:, :, 3:] == 0)
    close = functools.partial(np.testing.assert_allclose, atol=1e-5)
    jax.tree.map(close, plain[0], prepared[0])


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("gpt2", {"model_type": "t5"}, "architecture 't5'"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"activation_function": "mish"}, "activation 'mish'"),
        ("gpt2", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("gpt2", {"n_layer": 3}, r"no tensor h\.2"),
        ("gpt2", {"n_layer": 1}, r"h\.1.* that config.json does not"),
        ("gpt2", {"n_inner": 32}, "has the shape"),
        ("gpt2", {"n_embd": "wide"}, "bad setting"),
        ("gpt2", {"vocab_size": 100}, r"wte.* has the shape \(260, 16\)"),
        ("llama", {"rope_scaling": {"rope_type": "proportional"}}, "RoPE scaling 'proportional'"),
        ("llama", {"rope_scaling": {"rope_type": "yarn", "beta_fast": "x"}}, "bad setting"),
        ("llama", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "auto_map"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"per_layer_config": {"1": {"hidden_act": "relu"}}}, "per_layer_config"),
        ("llama", {"model_type": "gemma2", "use_bidirectional_attention": True}, "bidirectional"),
        ("llama", {"model_type": "qwen2", "layer_types": ["chunked_attention"]}, "layer_types"),
        ("llama", {"model_type": "mistral", "sliding_window": 0}, "bad setting"),
        ("llama", {"model_type": "qwen2"}, r"no tensor.*q_proj\.bias"),
        ("llama", {"num_hidden_layers": 10**9}, "bad setting"),
        ("llama", {"num_key_value_heads": 3}, "bad setting"),
        ("gpt_neox", {"attention_bias": False}, r"dense\.bias that config.json does not"),
    ],
)
def test_what_is_not_supported_is_named(tmp_path, family, changes, cause):
    write_folder(tmp_path, family, **changes)
    with pytest.raises(InputError, match=cause):
        language.load(tmp_path)


def test_old_masks_are_passed_over_and_other_strange_tensors_are_named(tmp_path):
    write_folder(tmp_path, "gpt2")
    path = tmp_path / "model.safetensors"
    tensors = load_file(path) | {"transformer.h.0.attn.bias": np.ones((1, 1, 4, 4), bool)}
    save_file(tensors, path)
    language.load(tmp_path)
    for name, tensor, cause in (
        ("score.weight", np.ones((2, 16), "f"), r"score\.weight that config.json does not"),
        ("ln_f.bias", np.ones(16, "f"), r"two tensors for ln_f\.bias"),
        ("transformer.ln_f.bias", np.ones(16, np.int8), "quantized"),
    ):
        save_file(tensors | {name: tensor}, path)
        with pytest.raises(InputError, match=cause):
            language.load(tmp_path)


def test_the_tokenizer_is_needed_and_its_special_tokens_win(tmp_path):
    write_folder(tmp_path, "gpt2", bos_token_id=50256, eos_token_id=2)
    named = {"eos_token": {"content": "<|endoftext|>"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(named))
    tokenizer = language.load(tmp_path).tokenizer
    assert (tokenizer.start_token, tokenizer.end_tokens) == (None, (0,))
    assert tokenizer.decode(tokenizer.encode(["空白のない文", " a  b"])) == [
        "空白のない文",
        " a  b",
    ]
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(InputError, match="no tokenizer"):
        language.load(tmp_path)
