"""Tiny PyTorch modules of the usual families, and the shape of a row that each takes."""

import torch
import transformers
from torch import nn
from torch.nn import functional


class Scripted(nn.Module):
    """Layers by name, and a forward pass as a function of them."""

    def __init__(self, run, **layers):
        super().__init__()
        self.run = run
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.run(self, x)


def mlp():
    hidden = nn.Linear(12, 8), nn.BatchNorm1d(8), nn.LeakyReLU(), nn.Linear(8, 8), nn.PReLU()
    others = nn.ELU(), nn.LayerNorm(8), nn.Softplus(), nn.RMSNorm(8), nn.Mish(), nn.Tanh()
    return nn.Sequential(nn.Flatten(), *hidden, *others, nn.Linear(8, 3), nn.LogSoftmax(1))


def lenet():
    def run(self, x):
        x = functional.max_pool2d(self.first(x).relu_(), 3, 2, 1, ceil_mode=True)
        x = functional.avg_pool2d(
            functional.relu6(9 * self.second(x)), 2, padding=1, count_include_pad=False
        )
        return self.head(functional.adaptive_avg_pool2d(x, (2, 3)).reshape(len(x), -1))

    second = nn.Conv2d(4, 6, 3, padding=2, dilation=2, groups=2, padding_mode="reflect")
    return Scripted(run, first=nn.Conv2d(3, 4, 3), second=second, head=nn.Linear(36, 3))


def unet():
    def run(self, x):
        low = self.down(x)
        joined = torch.cat([self.up(low), functional.interpolate(low, (8, 8), mode="bilinear")], 1)
        joined[:, 0] += x.amax(1) - x.std(1).detach()
        pooled = functional.adaptive_max_pool2d(self.norm(joined), 2).flatten(1)
        return self.head(functional.normalize(pooled))

    down = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.Hardswish())
    up, norm = nn.ConvTranspose2d(4, 4, 3, 2, 1, 1, groups=2), nn.InstanceNorm2d(8, affine=True)
    return Scripted(run, down=down, up=up, norm=norm, head=nn.Linear(32, 3))


def sequence():
    def run(self, x):
        x = self.encoder(self.recurrent(self.front(x).transpose(1, 2))[0])
        return self.head(self.tied(x).max(1).values)

    front = nn.Sequential(nn.Conv1d(5, 4, 2), nn.BatchNorm1d(4), nn.MaxPool1d(2))
    encoder = nn.TransformerEncoderLayer(4, 2, 4, dropout=0, batch_first=True)
    layers = {"recurrent": nn.LSTM(4, 4, batch_first=True), "tied": encoder.linear1}
    return Scripted(run, front=front, encoder=encoder, head=nn.Linear(4, 3), **layers)


def classifier(kind, **settings):
    config = transformers.AutoConfig.for_model(
        kind, num_labels=3, initializer_range=0.3, **settings
    )
    return transformers.AutoModelForImageClassification.from_config(config)


_ENCODER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
_STAGES = {"hidden_sizes": [4, 8], "depths": [1, 1]}
SETTINGS = {
    "vit": _ENCODER | {"image_size": 16, "intermediate_size": 8},
    "dinov2": _ENCODER | {"image_size": 24},
    "resnet": _STAGES | {"embedding_size": 4, "layer_type": "basic"},
    "convnext": _STAGES | {"num_stages": 2, "patch_size": 2, "layer_scale_init_value": 0.5},
    "swin": {"image_size": 16, "patch_size": 2, "embed_dim": 4, "window_size": 4}
    | {"depths": [2], "num_heads": [2], "drop_path_rate": 0.0},
    "efficientnet": {"width_coefficient": 0.25, "depth_coefficient": 1.0, "hidden_dim": 320}
    | {"kernel_sizes": [3, 5], "in_channels": [32, 16], "out_channels": [16, 24]}
    | {"strides": [1, 2], "num_block_repeats": [1, 1], "expand_ratios": [1, 2]}
    | {"dropout_rate": 0.0, "drop_connect_rate": 0.0},
}
ARCHITECTURES = {
    "mlp": (mlp, (3, 4)),
    "lenet": (lenet, (3, 12, 14)),
    "unet": (unet, (3, 8, 8)),
    "sequence": (sequence, (5, 7)),
} | {kind: (lambda kind=kind: classifier(kind, **SETTINGS[kind]), (3, 16, 16)) for kind in SETTINGS}
