"""Influence ascent for a softmax classifier in PyTorch, by autograd and derived by hand.

`model` and `adjoint` are `(weights, intercept)`. Each step is `x ← clip(x + rate·dΔ/dx, 0, 1)`.
"""

from concurrent.futures import ThreadPoolExecutor

import torch


def by_autograd(model, adjoint, x, y, rate, steps, chunk_size):
    weights, intercept = (torch.cat(pair) for pair in zip(model, adjoint, strict=True))
    result = x.clone()
    for points, labels in zip(result.split(chunk_size), y.split(chunk_size), strict=True):
        for _ in range(steps):
            leaf = points.detach().requires_grad_()
            scores, tangent = torch.addmm(intercept, leaf, weights.T).chunk(2, dim=1)
            delta = ((labels - scores.softmax(dim=1)) * tangent).sum()
            points.add_(torch.autograd.grad(delta, leaf)[0], alpha=rate).clamp_(0, 1)
    return result


@torch.inference_mode()
def by_hand(model, adjoint, x, y, rate, steps, chunk_size):
    weights, intercept = (torch.cat(pair) for pair in zip(model, adjoint, strict=True))
    result = x.clone()
    for points, labels in zip(result.split(chunk_size), y.split(chunk_size), strict=True):
        labels = labels.T.contiguous()  # classes first, so that the softmax is vectorised
        for _ in range(steps):
            scores, tangent = torch.addmm(intercept[:, None], weights, points.T).chunk(2)
            p = scores.softmax(dim=0)
            slopes = torch.cat([p * ((p * tangent).sum(dim=0) - tangent), labels - p])
            points.addmm_(slopes.T, weights, alpha=rate).clamp_(0, 1)
    return result


def thread_per_core(model, adjoint, x, y, rate, steps, chunk_size):
    """`by_hand`, with each core working alone on its own share of the points."""
    cores = torch.get_num_threads()

    def share(points, labels):
        torch.set_num_threads(1)
        return by_hand(model, adjoint, points, labels, rate, steps, chunk_size)

    with ThreadPoolExecutor(cores) as pool:
        result = torch.cat(list(pool.map(share, x.chunk(cores), y.chunk(cores))))
    torch.set_num_threads(cores)
    return result
