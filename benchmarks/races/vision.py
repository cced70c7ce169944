"""Image models through `from_torch`: their speed and their results, beside PyTorch's own."""

import jax
import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from benchmarks.measure import Result, repeated, timed
from benchmarks.peers import DEVICE, finished
from jaxsec import models
from jaxsec.core import Network, device_mesh, map_points
from jaxsec.core.images import rows_at_once
from jaxsec.models import hub
from jaxsec.models.vision.processors import processor_preprocessing

_SMALL_VIT = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
_RESNET_18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
ARCHITECTURES = {
    "ViT-S/16": ("vit", _SMALL_VIT),
    "ResNet-18": ("resnet", _RESNET_18),
    "MobileNetV2": ("mobilenet_v2", {"tf_padding": False}),
    "EfficientNet-B0": ("efficientnet", _B0),
    "ConvNeXt-T": ("convnext", {"layer_scale_init_value": 0.1}),
}
PRETRAINED = ("google/vit-base-patch16-224", "facebook/dinov2-small", "microsoft/resnet-50")


def built(kind, settings, x):
    """Random weights, with BatchNorm fitted to `x` so that no activation dies away."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, num_labels=10, **settings)
    module = transformers.AutoModelForImageClassification.from_config(config)
    for part in module.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.reset_parameters()
            part.momentum = 1.0
    with torch.no_grad():
        module.train()(torch.tensor(x[:2]).permute(0, 3, 1, 2))
    return module.eval().requires_grad_(False)


def gradient(network, x):
    return jax.grad(lambda x: network.run(x).output[:, 0].sum())(x)


def torch_gradient(module, x, chunk):
    parts = [part.detach().requires_grad_() for part in x.split(chunk)]
    return torch.cat([torch.autograd.grad(module(p).logits[:, 0].sum(), p)[0] for p in parts])


def race(name, x):
    module = built(*ARCHITECTURES[name], x)
    network, chunk = models.from_torch(module), rows_at_once(x.shape[1:])
    module = module.to(DEVICE, memory_format=torch.channels_last)
    rows = torch.tensor(x, device=DEVICE).permute(0, 3, 1, 2)  # channels last in memory
    size = f"{len(x)} × {x.shape[1]}×{x.shape[2]}"
    trials = [
        repeated(lambda chunk=chunk: finished(torch_gradient(module, rows, chunk)), 3)
        for chunk in sorted({2, len(x)})
    ]
    yield Result(name, size, "PyTorch, channels last", min(trials, key=min))
    expected = finished(torch_gradient(module, rows, len(x))).transpose(0, 2, 3, 1)
    # As an evaluation runs it: in chunks, on every device.
    ours = jax.jit(map_points(gradient, mesh=device_mesh(), chunk_size=chunk, batched=True))
    first, result = timed(lambda: ours(network, x))
    error = float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
    seconds = repeated(lambda: ours(network, x), 3, warm=True)
    yield Result(name, size, seconds=seconds, quality={"first call, s": first, "error": error})


def run(settings):
    shape = (8, 224, 224, 3) if settings.full else (4, 64, 64, 3)
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    torch.set_flush_denormal(True)  # as XLA does
    with jax.default_matmul_precision("highest"):
        for name in ARCHITECTURES if settings.full else ["ResNet-18"]:
            yield from race(name, x)


@torch.no_grad()
def pretrained(name, pixels):
    """From raw pixels, where a few scaled values round the other way, and from equal ones."""
    kind, x = "" if "dinov2" in name else "ForImageClassification", pixels / np.float32(255)
    peer = getattr(transformers, f"AutoModel{kind}").from_pretrained(name).eval()
    processor = AutoImageProcessor.from_pretrained(name, backend="pil")
    prepare = processor_preprocessing(name, hub.locate(name), peer.config, None)
    with jax.default_matmul_precision("highest"):
        ours = jax.jit(Network.run)(models.pretrained(name), x).output

    def error(prepared):
        output = peer(torch.tensor(np.array(prepared)))
        theirs = (output.logits if kind else output.pooler_output).numpy()
        return float(abs(ours - theirs).max() / abs(theirs).max())

    theirs = processor(list(map(Image.fromarray, pixels)), return_tensors="np").pixel_values
    prepared = jax.jit(prepare)(x).transpose(0, 3, 1, 2)
    quality = {"largest relative error": error(theirs), "from equal pixels": error(prepared)}
    return Result(name, quality=quality)


def parity(settings):
    photographs = np.stack(load_sample_images().images)
    yield from (pretrained(name, photographs) for name in PRETRAINED)
