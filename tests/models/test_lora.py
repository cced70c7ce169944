"""LoRA adapters against PEFT's live, unmerged adapter."""

import shutil

import jax
import numpy as np
import peft
import pytest
import torch
from safetensors.numpy import load_file, save_file

from jaxsec.errors import InputError
from jaxsec.models import language
from tests.models.pretrained import (
    TOKENS,
    VOCABULARY,
    assert_close,
    cached,
    edit,
    load_peer,
    peer_logits,
    save_model,
    shake,
    whole,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning:peft")

BASES = {
    "llama": ("llama", {"attention_bias": True}),
    "tied": ("llama", {"attention_bias": True, "tie_word_embeddings": True}),
    "gpt2": ("gpt2", {}),
    "gpt_neox": ("gpt_neox", {}),
    "phi3": ("phi3", {}),
    "gemma3": ("gemma3", {"head_dim": 6}),
}
QUERY, TABLES, ALL = ["q_proj"], ["embed_tokens", "lm_head"], "all-linear"
TYING = {"ensure_weight_tying": True}
ADAPTERS = [
    ("llama", ALL, {}),
    ("llama", ALL, {"use_rslora": True, "use_dora": True, "exclude_modules": ["k_proj"]}),
    ("llama", ALL, {"rank_pattern": {"v_proj": 5}, "alpha_pattern": {r"^model.layers.1.*": 9}}),
    ("llama", r".*1\.mlp\.(up|down)_proj", {"init_lora_weights": "gaussian"}),
    ("llama", QUERY, {"layers_to_transform": [1], "bias": "all"}),
    ("llama", ["v_proj", "up_proj"], {"lora_bias": True, "bias": "lora_only"}),
    ("llama", TABLES, {"use_dora": True}),
    ("llama", QUERY, {"modules_to_save": ["norm", "lm_head", "mlp"]}),
    ("llama", QUERY, {"trainable_token_indices": [3, 1]}),
    ("tied", ["embed_tokens"], {}),
    ("tied", ["lm_head"], {}),
    ("tied", ["embed_tokens"], TYING),
    ("tied", QUERY, {"modules_to_save": ["embed_tokens"]}),
    ("tied", QUERY, {"modules_to_save": ["lm_head"]}),
    ("tied", QUERY, {"modules_to_save": ["embed_tokens"], **TYING}),
    ("tied", QUERY, {"trainable_token_indices": [3, 1]}),
    ("tied", QUERY, {"trainable_token_indices": {"embed_tokens": [3, 1], "lm_head": [2]}}),
    ("tied", QUERY, {"trainable_token_indices": {"lm_head": [2]}}),
    ("gpt2", ["c_attn", "c_proj", "wpe", "wte", "lm_head"], {"fan_in_fan_out": True}),
    ("gpt2", ALL, {"use_dora": True, "bias": "all"}),
    ("gpt_neox", ["query_key_value", "lm_head"], {"use_dora": True, "bias": "lora_only"}),
    ("phi3", ALL, {}),
    ("gemma3", [*QUERY, "embed_tokens"], {"modules_to_save": ["input_layernorm"]}),
    ("gemma3", ["embed_tokens"], {"use_dora": True}),
]


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    root = tmp_path_factory.mktemp("bases")
    for name, (kind, settings) in BASES.items():
        save_model(root / name, kind, **settings)
    return root


def save_adapter(folder, base, targets=QUERY, **settings):
    """Returns the live adapter's logits."""
    config = peft.LoraConfig(r=3, lora_alpha=2, target_modules=targets, **settings)
    live = peft.get_peft_model(base, config).eval()
    shake(parameter for parameter in live.parameters() if parameter.requires_grad)
    live.save_pretrained(folder)
    return peer_logits(live)


@pytest.mark.parametrize(("base", "targets", "settings"), ADAPTERS, ids=str)
def test_an_adapter_alone_gives_pefts_logits_and_keeps_its_base(
    tmp_path, bases, base, targets, settings
):
    peer = load_peer(bases / base)
    before = peer_logits(peer)
    after = save_adapter(tmp_path, peer, targets, **settings)
    model = language.load(tmp_path)
    assert np.abs(after - before).max() > 0.01
    assert_close(whole(model.network), after)
    assert_close(whole(model.base.network), before)
    assert (model.name, model.base.name) == (str(tmp_path), str(bases / base))


def test_an_adapter_beside_its_base_is_applied_and_shares_the_other_weights(tmp_path, bases):
    shutil.copytree(bases / "llama", tmp_path, dirs_exist_ok=True)
    expected = save_adapter(tmp_path, load_peer(tmp_path), ["up_proj"])
    edit(tmp_path / "adapter_config.json", base_model_name_or_path=None)
    model = language.load(tmp_path)
    assert_close(cached(model.network), expected)
    assert_close(whole(model.network), peer_logits(load_peer(tmp_path)))
    differ = jax.tree.map(lambda a, b: a is not b, model.network.params, model.base.network.params)
    assert sum(jax.tree.leaves(differ)) == 2

    # Another reference does not change the model.
    compared = language.load(tmp_path, base=bases / "tied")
    assert_close(whole(compared.network), expected)
    assert_close(whole(compared.base.network), peer_logits(load_peer(bases / "tied")))
    with pytest.raises(InputError, match="itself"):
        language.load(tmp_path, base=tmp_path)


def test_a_base_that_has_moved_is_asked_for(tmp_path, bases):
    expected = save_adapter(tmp_path, load_peer(bases / "llama"))
    for named, cause in (("/lost/base", "needs /lost/base.*--base"), (None, "names no base")):
        edit(tmp_path / "adapter_config.json", base_model_name_or_path=named)
        with pytest.raises(InputError, match=cause):
            language.load(tmp_path)
    assert_close(whole(language.load(tmp_path, base=bases / "llama").network), expected)
    with pytest.raises(InputError, match=r"q_proj.* its base has no use for"):
        language.load(tmp_path, base=bases / "phi3")


@pytest.mark.parametrize("base", ["llama", "tied"])
@pytest.mark.parametrize("rows", [VOCABULARY - 2, VOCABULARY + 2])
def test_an_adapter_brings_its_own_vocabulary_and_template(tmp_path, bases, base, rows):
    peer = load_peer(bases / base)
    before = peer_logits(peer)
    peer.resize_token_embeddings(rows, mean_resizing=False)
    expected = save_adapter(tmp_path, peer, trainable_token_indices=[1, rows - 1])
    (tmp_path / "chat_template.jinja").write_text("[{{ messages[0].content }}]")
    model = language.load(tmp_path)
    assert_close(whole(model.network), expected)
    kept = min(rows, VOCABULARY)
    assert_close(whole(model.base.network)[..., :kept], before[..., :kept])
    assert np.isfinite(whole(model.base.network, TOKENS * 0 + rows - 1)).all()
    assert model.chat([{"role": "user", "content": "hi"}]) == "[hi]"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"init_lora_weights": "pissa_niter_4"}, "init_lora_weights.*PiSSA"),
        ({"init_lora_weights": "olora"}, "OLoRA"),
        ({"init_lora_weights": "loftq"}, "LoftQ"),
        ({"loftq_config": {"loftq_bits": 4}}, "LoftQ"),
        ({"alora_invocation_tokens": [1]}, "aLoRA"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"target_parameters": ["mlp.up_proj.weight"]}, "target_parameters"),
        ({"use_novelty": True}, "use_novelty"),
        ({"peft_type": "IA3"}, "peft_type to 'IA3'"),
        ({"task_type": "SEQ_CLS"}, "task_type"),
        ({"use_dora": True}, "no tensor.*lora_magnitude_vector"),
        ({"target_modules": ["q_proj", "v_proj"]}, r"no tensor layers\.0\.self_attn\.v_proj"),
        ({"layers_to_transform": 0}, r"layers\.1\.self_attn\.q_proj.* no use for"),
        ({"modules_to_save": ["lm_head"]}, r"no tensor lm_head\.weight"),
        ({"trainable_token_indices": [1]}, "no tensor.*trainable_tokens_delta"),
        ({"lora_alpha": "big"}, "bad setting"),
        ({"alpha_pattern": {"(": 1}}, "bad setting"),
    ],
)
def test_what_an_adapter_cannot_do_is_named(tmp_path, bases, changes, cause):
    save_adapter(tmp_path, load_peer(bases / "llama"))
    edit(tmp_path / "adapter_config.json", **changes)
    with pytest.raises(InputError, match=cause):
        language.load(tmp_path)


def test_an_adapter_is_never_passed_over(tmp_path, bases):
    shutil.copytree(bases / "llama", tmp_path, dirs_exist_ok=True)
    save_adapter(tmp_path, load_peer(tmp_path))
    path = tmp_path / "adapter_model.safetensors"
    tensors = load_file(path)
    for left, cause in (
        ({name: tensor[:, :2].copy() for name, tensor in tensors.items()}, "of shape"),
        ({}, "no tensors"),
    ):
        save_file(left, path)
        with pytest.raises(InputError, match=cause):
            language.load(tmp_path)
    path.unlink()
    torch.save({}, tmp_path / "adapter_model.bin")
    with pytest.raises(InputError, match=r"adapter_model\.bin, a pickle"):
        language.load(tmp_path)
    (tmp_path / "adapter_config.json").unlink()
    with pytest.raises(InputError, match=r"no adapter_config\.json"):
        language.load(tmp_path)
