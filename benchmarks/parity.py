"""Pretrained models against PyTorch, on the same weights."""

import functools
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.measure import Result
from benchmarks.peers import torch_resnet
from jaxsec import leakage, models
from jaxsec.core import Network
from jaxsec.models import language, weights

MODELS = ("distilbert/distilgpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPTS = (
    "Herons",
    "The ferry leaves at",
    "In the spring of that year, the river rose by 3.5 metres and",
    "東京の天気は",
)
CHAT = [{"role": "user", "content": PROMPTS[1]}, {"role": "assistant", "content": PROMPTS[2]}]
NEW = 24


@jax.jit
def logits(network, tokens):
    """From whole texts, and token by token through the cache."""
    stepping = leakage.Network(network.params, network.start, network.step)
    hidden = jnp.stack([each.hidden_states(tokens) for each in (network, stepping)])
    flat = network.head(network.params, hidden.reshape(-1, hidden.shape[-1]))
    return flat.reshape(2, *tokens.shape, -1)


@torch.no_grad()
def language_model(name):
    """Logits and greedy tokens, with prompts of unequal length in one batch."""
    model = language.load(name)
    peer = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    prompts = model.tokenizer.encode(PROMPTS)
    tokenizer = AutoTokenizer.from_pretrained(name)
    assert prompts == tokenizer(list(PROMPTS), add_special_tokens=False).input_ids
    if tokenizer.chat_template:
        assert model.chat(CHAT) == tokenizer.apply_chat_template(CHAT, tokenize=False)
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
        return float(np.abs(first - second)[..., real, :].max())

    quality = {
        "same greedy texts": f"{same} of {len(prompts)}",
        "largest logit": gap(theirs, 0),
        "largest gap": gap(ours, theirs),
        "in float64": gap(ours_exact, exact),
        "transformers' float32 from its float64": gap(theirs, exact),
    }
    return Result(name, quality=quality)


@torch.no_grad()
def adapter(name):
    """A random DoRA adapter on every projection and the embeddings, against PEFT's live one."""
    torch.manual_seed(0)
    peer = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokens = AutoTokenizer.from_pretrained(name)(PROMPTS[2], return_tensors="pt").input_ids
    before = peer(tokens).logits.numpy()
    config = peft.LoraConfig(target_modules=r".*(_proj|embed_tokens)", use_dora=True)
    live = peft.get_peft_model(peer, config).eval()
    for parameter in live.parameters():
        if parameter.requires_grad:
            parameter += 0.02 * torch.randn_like(parameter)
    after = live(tokens).logits.numpy()
    with tempfile.TemporaryDirectory() as folder:
        live.save_pretrained(folder)
        model = language.load(folder)

    def gap(network, theirs):
        hidden = network.hidden_states(tokens.numpy())[0]
        return float(np.abs(network.head(network.params, hidden) - theirs[0]).max())

    quality = {
        "the adapter's largest change": float(np.abs(after - before).max()),
        "largest gap": gap(model.network, after),
        "without the adapter": gap(model.base.network, before),
    }
    return Result(name, "with an adapter", quality=quality)


def resnet(name):
    folder, network = weights.locate(name), models.resnet(name)
    settings = weights.read_config(folder)["pretrained_cfg"]
    tensors = {key: torch.tensor(value) for key, value in weights.read_tensors(folder).items()}
    for shape in ((224, 224), (32, 32), (300, 400)):
        x = np.random.default_rng(0).random((2, 3, *shape), np.float32)
        ours = jax.jit(Network.features)(network, x)
        theirs = torch_resnet.features(tensors, settings, torch.tensor(x))
        error = float(abs(ours - theirs).max() / abs(theirs).max())
        yield Result(name, "{}×{}".format(*shape), quality={"largest relative error": error})


def run(settings):
    yield from map(language_model, MODELS)
    yield adapter(MODELS[-1])
    with jax.default_matmul_precision("highest"):
        yield from resnet("timm/resnet18.a1_in1k")
