"""Steered greedy decoding of a transformers GPT-2 in PyTorch, by a classifier of hidden states."""

import torch
from torch.nn import functional
from transformers import DynamicCache

TINY = 1e-30


def pplm(model, weights, bias, prompt, new_tokens, steps, step_size):
    """PPLM's passes for one prompt (Dathathri et al., 2020), with its default settings.

    For each token it reads the whole text again. Each of its steps also looks one token ahead and
    pays for a KL term, and the result is mixed with the unsteered distribution. So its tokens are
    not those of the other versions.
    """

    def run(past, **inputs):
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        output = model.transformer(cache=cache, use_cache=True, **inputs)
        past = [(layer.keys, layer.values) for layer in cache.layers]
        return model.lm_head(output.last_hidden_state), output.last_hidden_state, past

    text = prompt[None]
    past = run([], input_ids=text[:, :-1])[2]
    for _ in range(new_tokens):
        plain_logits, plain_hidden, plain_past = run([], input_ids=text)
        plain = plain_logits[:, -1].softmax(-1)
        for _ in range(steps):
            past = [tuple(part.detach().requires_grad_() for part in layer) for layer in past]
            logits, hidden, _ = run(past, input_ids=text[:, -1:])
            chances = logits[:, -1].softmax(-1)
            ahead = run(plain_past, inputs_embeds=(chances @ model.lm_head.weight)[:, None])[1]
            total = plain_hidden[:, :-1].sum(1) + hidden[:, 0] + ahead[:, 0]
            loss = functional.softplus(-(total / (text.shape[1] + 1) @ weights + bias)).sum()
            loss += 0.01 * (chances * ((chances + TINY) / (plain + TINY)).log()).sum()
            loss.backward()
            past = [
                tuple((x - step_size * x.grad / (x.grad.norm() + TINY)).detach() for x in layer)
                for layer in past
            ]
        logits, _, past = run(past, input_ids=text[:, -1:])
        mixed = logits[:, -1].softmax(-1) ** 0.9 * plain**0.1
        text = torch.cat([text, mixed.argmax(-1, keepdim=True)], 1)
    return text[0]


class _Product(torch.autograd.Function):
    """A linear layer whose matrix is kept in the best form for each direction."""

    @staticmethod
    def forward(context, x, forward, backward):
        context.multiply = backward
        return forward(x)

    @staticmethod
    def backward(context, gradient):
        return context.multiply(gradient), None, None


class _Attention(torch.autograd.Function):
    """Attention over the filled slots. Its backward pass steps the cache in place.

    Each head's gradient has rank one, so its sign is the product of two small ones.
    """

    @staticmethod
    def forward(context, packed, keys, values, step_size):
        rows, heads, _, width = keys.shape
        query, keys[:, :, -1], values[:, :, -1] = packed.view(rows, 3, heads, width).unbind(1)
        query = query.reshape(-1, 1, width) * width**-0.5
        keys, values = keys.flatten(0, 1), values.flatten(0, 1)
        shares = torch.bmm(query, keys.mT).softmax(-1)
        context.kept = query, keys, values, shares, step_size
        return torch.bmm(shares, values).view(rows, -1)

    @staticmethod
    def backward(context, gradient):
        query, keys, values, shares, step_size = context.kept
        rows, width = len(gradient), query.shape[-1]
        gradient = gradient.reshape(-1, 1, width)
        pull = torch.bmm(gradient, values.mT)
        pull = shares * (pull - (shares * pull).sum(-1, keepdim=True))
        own = (
            torch.bmm(pull, keys) * width**-0.5,
            pull[..., -1:] * query,
            shares[..., -1:] * gradient,
        )
        keys[:, :-1].addcmul_(pull[..., :-1].mT.sign(), query.sign(), value=-step_size)
        values[:, :-1].addcmul_(shares[..., :-1].mT.sign(), gradient.sign(), value=-step_size)
        return torch.cat([part.view(rows, -1) for part in own], 1), None, None, None


def packed_by_onednn(matrix, rows):
    packed = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), rows)
    return lambda x: torch.ops.mkldnn._linear_pointwise(
        x.contiguous(), packed, None, "none", [], ""
    )


def weights_on_the_left(matrix, rows):
    matrix = matrix.contiguous()
    return lambda x: (matrix @ x.T.contiguous()).T.contiguous()


def batched(model, rows, product):
    """The steps of `jaxsec.leakage.steer` for `rows` prompts of one length.

    The vocabulary is scored once a token, the first layer's input is worked out once a token, only
    filled slots are read, and no gradient of the cache is ever formed.
    """
    body = model.transformer
    head = product(model.lm_head.weight, rows)

    def linear(layer):
        forward, backward = product(layer.weight.T, rows), product(layer.weight, rows)
        return lambda x: _Product.apply(x, forward, backward) + layer.bias

    blocks = [
        (b.ln_1, b.ln_2, *map(linear, (b.attn.c_attn, b.attn.c_proj, b.mlp.c_fc, b.mlp.c_proj)))
        for b in body.h
    ]

    def hidden_state(x, packed, cache, step_size):
        for index, (first_norm, second_norm, qkv, mix, up, down) in enumerate(blocks):
            packed = qkv(first_norm(x)) if index else packed
            x = x + mix(_Attention.apply(packed, *cache[index], step_size))
            x = x + down(functional.gelu(up(second_norm(x)), approximate="tanh"))
        return body.ln_f(x)

    def steer(weights, bias, text, new_tokens, steps, step_size):
        length, heads = text.shape[1], model.config.n_head
        slots = length + new_tokens
        cache = weights.new_empty(len(blocks), 2, rows, heads, slots, len(weights) // heads)
        total = 0
        for position in range(length + new_tokens - 1):
            x = body.wte(text[:, position]) + body.wpe.weight[position]
            packed = blocks[0][2](blocks[0][0](x))
            inputs = cache[..., : position + 1, :], step_size
            written = position + 1 - length
            for _ in range(steps if written >= 0 else 0):
                hidden = hidden_state(x, packed.detach().requires_grad_(), *inputs)
                score = (total + hidden) / (written + 1) @ weights + bias
                functional.softplus(-score).sum().backward()
            hidden = hidden_state(x, packed, *inputs)
            if written >= 0:
                total = total + hidden
                text = torch.cat([text, head(hidden).argmax(-1, keepdim=True)], 1)
        return text

    return steer
