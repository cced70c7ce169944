import json
import subprocess
import sys
import types

import jax
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from jaxsec import models
from jaxsec.core import Network
from jaxsec.errors import InputError
from tests.models.torch_modules import SETTINGS, classifier, lenet

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 21, 30, 3), dtype=np.uint8)
SQUARE = {"height": 16, "width": 16}
PROCESSORS = {
    "vit": ("ViT", {"size": SQUARE}),
    "dinov2": ("Bit", {"size": {"shortest_edge": 19}, "crop_size": SQUARE}),
    "resnet": ("ConvNext", {"size": {"shortest_edge": 16}}),
}
run = jax.jit(Network.run)


def saved(folder, kind, backbone=False, processor=None):
    torch.manual_seed(0)
    model, (name, options) = (
        classifier(kind, **SETTINGS[kind]).eval(),
        processor or PROCESSORS[kind],
    )
    model = model.base_model if backbone else model
    processor = getattr(transformers, f"{name}ImageProcessorPil")(**options)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor(list(map(Image.fromarray, PIXELS)), return_tensors="pt")


def assert_near(ours, theirs):
    """At these sizes many scaled values are exact halves, which may round either way."""
    np.testing.assert_allclose(
        ours, theirs.detach(), atol=5e-3 * float(theirs.detach().abs().max())
    )


@pytest.mark.parametrize(
    ("kind", "processor"),
    [
        ("vit", None),
        ("resnet", None),
        ("resnet", ("MobileViT", {"size": {"shortest_edge": 19}, "crop_size": SQUARE})),
    ],
)
def test_a_classifier_matches_transformers_from_raw_pixels(tmp_path, kind, processor):
    model, inputs = saved(tmp_path, kind, processor=processor)
    network = models.pretrained(tmp_path)
    assert_near(run(network, PIXELS / np.float32(255)).output, model(**inputs).logits)
    assert network.image_size == (16, 16)


@pytest.mark.parametrize("kind", ["dinov2", "vit"])
def test_a_backbone_gives_its_class_token_at_any_size(tmp_path, kind):
    model, inputs = saved(tmp_path, kind, backbone=True)
    features = run(models.pretrained(tmp_path), PIXELS / np.float32(255)).features
    assert_near(features, model(**inputs).last_hidden_state[:, 0])
    smaller = models.pretrained(tmp_path, image_size=8, layer="layernorm")
    assert jax.eval_shape(smaller.run, PIXELS / np.float32(255)).features.shape == (2, 5, 8)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"auto_map": {"AutoModel": "mine.Model"}}, "never run"),
        ("config.json", {"model_type": "gpt2"}, "gpt2, which is not an image"),
        ("config.json", {"num_hidden_layers": 2}, "is missing"),
        ("preprocessor_config.json", {"do_resize": False}, "one size"),
        ("preprocessor_config.json", None, "save its image processor"),
        ("model.safetensors", None, "a pickle"),
    ],
)
def test_what_cannot_be_loaded_faithfully_and_safely_is_refused(tmp_path, file, change, message):
    saved(tmp_path, "vit")
    if change is None:
        (tmp_path / file).rename(tmp_path / "pytorch_model.bin")
    else:
        (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_text()) | change))
    with pytest.raises(InputError, match=message):
        models.pretrained(tmp_path)


def test_a_timm_model_is_built_by_name_and_given_its_weights(tmp_path, monkeypatch):
    def create_model(name, pretrained, num_classes):
        module = lenet()
        module.num_classes = num_classes
        return module

    timm = types.ModuleType("timm")  # the real one needs torchvision
    timm.is_model, timm.create_model = "lenet".__eq__, create_model
    monkeypatch.setitem(sys.modules, "timm", timm)
    module, settings = lenet(), {"input_size": [3, 21, 30], "crop_pct": 1, "mean": [0.5] * 3}
    config = {"architecture": "lenet", "num_classes": 3, "pretrained_cfg": settings | {"std": [2]}}
    save_file(module.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    x = PIXELS.transpose(0, 3, 1, 2) / np.float32(255)
    assert_near(run(models.pretrained(tmp_path), x).output, module(torch.tensor(x - 0.5) / 2))
    config["model_args"] = {"checkpoint_path": "weights.pth"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="checkpoint_path"):
        models.pretrained(tmp_path)


def test_without_pytorch_the_rest_works_and_its_absence_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    (tmp_path / "mine.py").write_text("import torch\n")
    script = """if True:
        import sys, pytest
        class Absent:
            def find_spec(self, name, *rest):
                if name in ("torch", "transformers", "keras", "equinox"):
                    raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        sys.meta_path.insert(0, Absent())
        from jaxsec import data, models
        digits, folder = data.load("digits"), sys.argv[1]
        everything = [getattr(models, name) for name in models.__all__], models.cnn(digits)
        for load in (
            lambda: models.from_torch(object()),
            lambda: models.pretrained(folder),
            lambda: models.from_factory(folder + "/mine.py:build", digits),
        ):
            pytest.raises(ValueError, load).match(r"needs PyTorch.*jaxsec.torch")
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
