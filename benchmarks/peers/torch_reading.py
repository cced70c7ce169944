"""Each token's log-probability, and whether it is the likeliest, with transformers in float32."""

import copy

import torch

from benchmarks.peers import DEVICE, finished

HEAD_ROWS = 256


def batches(texts, tokens_at_once):
    """Indices of texts of like length, with their tokens padded on the right."""
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
    while order:
        width = len(texts[order[0]])
        size = max(tokens_at_once // width, 1)
        batch, order = order[:size], order[size:]
        padded = [texts[index] + [0] * (width - len(texts[index])) for index in batch]
        yield batch, torch.tensor(padded, device=DEVICE)


def rated(logits, tokens):
    own = logits.gather(-1, tokens[..., None])[..., 0]
    return own - logits.logsumexp(-1), own == logits.amax(-1)


@torch.inference_mode()
def whole_logits(model, tokens, shared=0):
    """The usual call. Causal attention needs no mask for padding on the right."""
    logits = model(tokens[:, :-1], use_cache=False).logits
    return [finished(part[:, shared:]) for part in rated(logits, tokens[:, 1:])]


@torch.inference_mode()
def sliced_head(model, tokens, shared=0, cache=None):
    """No logits for the first `shared` tokens, and the others' a few rows at a time.

    With the `cache` of those tokens, they are not read either.
    """
    if cache is None:
        hidden = model.model(tokens[:, :-1], use_cache=False).last_hidden_state[:, shared:]
    else:
        cache = copy.deepcopy(cache)
        cache.batch_repeat_interleave(len(tokens))
        hidden = model.model(tokens[:, shared:-1], cache=cache).last_hidden_state
    targets = tokens[:, shared + 1 :]
    slices = (each.flatten(0, 1).split(HEAD_ROWS) for each in (hidden, targets))
    parts = [rated(model.lm_head(rows), wanted) for rows, wanted in zip(*slices, strict=True)]
    return [finished(torch.cat(part).view(targets.shape)) for part in zip(*parts, strict=True)]


@torch.inference_mode()
def prefix_cache(model, tokens):
    return model.model(torch.tensor([tokens], device=DEVICE), use_cache=True).past_key_values
