"""The built-in CNN in PyTorch, crafted on by ART and by tuned loops, and another CNN."""

import contextlib
import copy
import io
from unittest import mock

import numpy as np
import torch
from art.attacks.poisoning import (
    GradientMatchingAttack,
    HiddenTriggerBackdoor,
    PoisoningAttackBackdoor,
)
from art.defences.detector.poison import ActivationDefence, SpectralSignatureDefense
from art.estimators.classification import PyTorchClassifier
from scipy.optimize import linear_sum_assignment
from torch import nn

from benchmarks.peers import DEVICE, finished


class Standardize(nn.Module):
    def __init__(self, mean, deviation):
        super().__init__()
        self.mean, self.deviation = mean, deviation

    def forward(self, x):
        return (x - self.mean) / self.deviation


def tensor(array):
    return torch.tensor(np.asarray(array), device=DEVICE)


def images(x):
    """Channels-last in memory, which oneDNN prefers."""
    return tensor(x).permute(0, 3, 1, 2)


def feature_model(module, params):
    """`jaxsec.models.networks.CNN` up to its feature layer, for 32×32 images."""
    layers = [Standardize(module.mean, module.deviation)]
    for index, channels in enumerate(module.channels):
        kernel = tensor(params[f"Conv_{index}"]["kernel"]).permute(3, 2, 0, 1)
        conv = nn.Conv2d(kernel.shape[1], channels, 3, padding=1)
        conv.load_state_dict({"weight": kernel, "bias": tensor(params[f"bias_{channels}"])})
        layers += [conv, nn.MaxPool2d(2), nn.ReLU(inplace=True)]
    kernel = tensor(params["features"]["kernel"]).reshape(4, 4, -1, module.width)
    dense = nn.Linear(16 * module.channels[-1], module.width)
    weight = kernel.permute(3, 2, 0, 1).flatten(1)
    dense.load_state_dict({"weight": weight, "bias": tensor(params["features"]["bias"])})
    model = nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU())
    return model.eval().requires_grad_(False).to(DEVICE, memory_format=torch.channels_last)


def as_stock(model):
    """The same function as a user would write it: ReLU before pooling, in the default layout."""
    layers = list(copy.deepcopy(model).to(memory_format=torch.contiguous_format))
    for index in (2, 5, 8):
        layers[index : index + 2] = nn.ReLU(), layers[index]
    return nn.Sequential(*layers)


def art_craft(model, a, b, epsilon, steps, learning_rate):
    """All of `a` in one batch, toward `b`, with the early stop turned off."""
    whole = nn.Sequential(*model, nn.Linear(model[-2].out_features, 2)).requires_grad_(False)
    classifier = PyTorchClassifier(whole, nn.CrossEntropyLoss(), (3, 32, 32), 2, clip_values=(0, 1))
    attack = HiddenTriggerBackdoor(
        classifier,
        target=np.array([1, 0]),
        source=np.array([0, 1]),
        feature_layer=len(model) - 1,
        backdoor=PoisoningAttackBackdoor(lambda x: x),
        eps=epsilon,
        learning_rate=learning_rate,
        stopping_threshold=1e-9,
        max_iter=steps,
        batch_size=len(a),
        poison_percent=1.0,
        verbose=False,
    )
    x, labels = np.concatenate([a, b]).transpose(0, 3, 1, 2), np.repeat(np.eye(2), len(a), axis=0)
    with contextlib.redirect_stdout(io.StringIO()):
        return attack.poison(x, labels)[0].transpose(0, 2, 3, 1)


def art_pairing(a, b):
    """The work of ART's pairing, which it offers only inside its loop: a search of the whole
    matrix for each pair."""
    distances, partner = torch.cdist(a, b), torch.zeros(len(a), dtype=torch.long, device=DEVICE)
    for _ in partner:
        row, column = (distances == distances.min()).nonzero()[0]
        partner[column], distances[row, column] = row, 1e5
    return finished(partner)


def tuned_craft(model, a, b, epsilon, steps, chunk):
    """jaxsec's default recipe. Pairing reuses the step's forward pass, and runs in SciPy."""
    x = images(a).clone()
    lower, upper = (x - epsilon).clamp(min=0), (x + epsilon).clamp(max=1)
    velocity = torch.zeros_like(x)
    with torch.no_grad():
        goals = torch.cat([model(part) for part in images(b).split(chunk)])
    for step in range(steps):
        parts = [part.detach().requires_grad_() for part in x.split(chunk)]
        if step < 5 or step % 5 == 0:
            features = list(map(model, parts))
            distances = torch.cdist(torch.cat(features).detach(), goals).square()
            partners = goals[linear_sum_assignment(finished(distances))[1]].split(chunk)
        else:
            features = map(model, parts)
        for own, goal in zip(features, partners, strict=True):
            own.backward(2 * (own.detach() - goal))
        velocity.mul_(0.7).add_(torch.cat([part.grad for part in parts]))
        x.sub_(velocity.sign(), alpha=epsilon / 2 * (1 - step / steps)).clamp_(lower, upper)
    return finished(x.permute(0, 2, 3, 1))


def classifier(module, params):
    """The whole of the built-in CNN, with weights that take gradients."""
    kernel, bias = (tensor(params["logits"][name]) for name in ("kernel", "bias"))
    last = nn.Linear(*kernel.shape, device=DEVICE)
    last.load_state_dict({"weight": kernel.T, "bias": bias})
    return nn.Sequential(*feature_model(module, params), last).requires_grad_()


def tuned_match(model, x, aimed, target, epsilon, steps, chunk):
    """jaxsec's recipe. Each chunk keeps its graph, so that no pass is repeated."""
    weights = list(model.parameters())

    def gradient(batch, **options):
        labels = torch.full((len(batch),), target, device=DEVICE)
        loss = nn.functional.cross_entropy(model(batch), labels, reduction="sum")
        return torch.autograd.grad(loss, weights, **options)

    x, wanted = images(x).clone(), gradient(images(aimed))
    lower, upper = (x - epsilon).clamp(min=0), (x + epsilon).clamp(max=1)
    velocity = torch.zeros_like(x)
    for step in range(steps):
        parts = [part.detach().requires_grad_() for part in x.split(chunk)]
        gradients = [gradient(part, create_graph=True) for part in parts]
        total = [
            sum(g.detach() for g in each).requires_grad_() for each in zip(*gradients, strict=True)
        ]
        along = sum((own * goal).sum() for own, goal in zip(total, wanted, strict=True))
        slope = torch.autograd.grad(along / sum(own.square().sum() for own in total).sqrt(), total)
        pulled = [
            torch.autograd.grad(g, p, slope)[0] for g, p in zip(gradients, parts, strict=True)
        ]
        velocity.mul_(0.8).add_(torch.cat(pulled))
        x.add_(velocity.sign(), alpha=3 / 16 * epsilon * (1 - step / steps)).clamp_(lower, upper)
    return finished(x.permute(0, 2, 3, 1))


def art_matcher(model, x, aimed, target, epsilon, steps):
    """A function that runs one trial of ART's attack, on all of `x`, in its own batches of 128."""
    classes = model[-1].out_features
    wrapped = PyTorchClassifier(model, nn.CrossEntropyLoss(), (3, 32, 32), classes)
    attack = GradientMatchingAttack(wrapped, 1.0, epsilon, 1, steps, verbose=0)

    def labelled(rows):
        return np.ascontiguousarray(rows.transpose(0, 3, 1, 2)), np.full(len(rows), target)

    def in_process(rows, num_workers, loader=torch.utils.data.DataLoader, **options):
        return loader(rows, **options)

    def run():
        # ART forks a loader at every step, which in a process this large would only slow it.
        with mock.patch("torch.utils.data.DataLoader", in_process):
            return attack.poison(*labelled(aimed), *labelled(x))[0].transpose(0, 2, 3, 1)

    return run


def art_spectral(features, labels):
    return _detected(SpectralSignatureDefense, features, labels)


def art_clustering(features, labels):
    return _detected(ActivationDefence, features, labels)


def _detected(defence, features, labels):
    """ART's whole detector, on a model whose every layer gives the features as they are."""
    classes = int(labels.max()) + 1
    model = nn.Sequential(nn.Identity(), nn.Identity())
    wrapped = PyTorchClassifier(model, nn.CrossEntropyLoss(), features.shape[1:], classes)
    return np.equal(defence(wrapped, features, np.eye(classes)[labels]).detect_poison()[1], 0)


def other_cnn(x, labels, epochs=10, batch=64):
    """Trains a CNN unlike jaxsec's on uint8 pictures, by SGD with flips. It returns `predict`."""
    torch.manual_seed(0)
    layers = [Standardize(120.0, 64.0)]
    for before, after in ((3, 24), (24, 48), (48, 96)):
        conv = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 96, int(labels.max()) + 1))
    model, x, y = model.to(DEVICE, memory_format=torch.channels_last), images(x), tensor(labels)
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, epochs * -(-len(x) // batch))
    for rows in (rows for _ in range(epochs) for rows in torch.randperm(len(x)).split(batch)):
        mirrored = torch.rand(len(rows), 1, 1, 1, device=DEVICE) < 0.5
        inputs = torch.where(mirrored, x[rows].flip(3), x[rows]).float()
        optimizer.zero_grad()
        logits = model(inputs.contiguous(memory_format=torch.channels_last))
        nn.functional.cross_entropy(logits, y[rows]).backward()
        optimizer.step()
        cycle.step()
    model.eval().requires_grad_(False)
    return lambda x: finished(model(images(x).float()).argmax(1))
