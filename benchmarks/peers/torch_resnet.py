"""A timm ResNet's features in plain PyTorch, with its preprocessing."""

import torch
from torch.nn import functional


def features(tensors, settings, x):
    def layer(x, conv, norm, stride=1):
        kernel = tensors[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(tensors[f"{norm}.{part}"] for part in parts))

    sides = [side * int(224 / settings["crop_pct"]) // min(x.shape[2:]) for side in x.shape[2:]]
    for size in ((x.shape[2], sides[1]), sides):  # Pillow clips after each direction
        x = functional.interpolate(x, size, mode="bicubic", antialias=True).clamp(0, 1)
    top, left = (round((side - 224) / 2) for side in sides)
    x = x[..., top : top + 224, left : left + 224]
    mean, deviation = (torch.tensor(settings[key])[:, None, None] for key in ("mean", "std"))
    x = functional.max_pool2d(layer((x - mean) / deviation, "conv1", "bn1", 2).relu(), 3, 2, 1)
    blocks = {key.removesuffix(".conv2.weight") for key in tensors if key.endswith("conv2.weight")}
    for block in sorted(blocks, key=lambda block: (block[:6], int(block[7:]))):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in tensors else (stride, 1)
        y = x
        for index, step in enumerate(strides, 1):
            y = layer(y.relu(), f"{block}.conv{index}", f"{block}.bn{index}", step)
        if f"{block}.downsample.0.weight" in tensors:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return x.mean((2, 3)).numpy()
