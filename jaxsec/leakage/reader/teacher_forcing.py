"""Scores every token of whole texts, each read once, in memory that does not grow with them."""

import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsec.core.language import Network
from jaxsec.core.numerics import PyTree
from jaxsec.leakage.kernels.reading import TokenScores, score_tokens
from jaxsec.leakage.reader import packing
from jaxsec.leakage.reader.packing import Window

MAX_WINDOW = 4096
_TOKENS_AT_ONCE = {"cpu": 512}
_ACCELERATOR_TOKENS = 8192
_LOGITS_PER_TOKEN = 2**14  # of a batch: 512 tokens hold 32 MB of logits at a time
_LEAST = np.float32(-np.inf), np.float32(-np.inf), False
_COMPILATION = 1e11  # takes about as long as this many parameters take to read one token


def replicated(tree: PyTree, mesh: Mesh) -> PyTree:
    """`tree` on every device, so that no batch waits for a copy of it."""
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


@jax.jit(static_argnums=3)
def _score(network: Network, hidden: jax.Array, targets: jax.Array, tile: int) -> TokenScores:
    count = targets.size
    if network.rate:
        rated = network.rate(network.params, hidden.reshape(count, -1), targets.ravel())
        return TokenScores(*(each.reshape(targets.shape) for each in rated))
    tiles = -(-count // tile)
    rows = np.arange(tiles * -(-count // tiles)).clip(max=count - 1).reshape(tiles, -1)
    parts = hidden.reshape(count, -1)[rows], targets.ravel()[rows]
    scores = jax.lax.map(lambda part: score_tokens(network, *part), parts)
    return jax.tree.map(lambda leaf: leaf.ravel()[:count].reshape(targets.shape), scores)


_hidden_states = jax.jit(Network.hidden_states)


class Reader:
    """Reads texts with one network, a batch on each device or core.

    Where the network can, a prefix that texts share is read once, and the rest of them is packed
    end to end into rows. A text longer than `window` is read in windows that overlap by half, and
    each token keeps its better score.
    """

    def __init__(self, mesh: Mesh, network: Network, window: int | None = None) -> None:
        platform, network = mesh.devices.flat[0].platform, replicated(network, mesh)
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(network))
        self.window = min(window or MAX_WINDOW, network.context or 2**31)
        self._copies = [
            jax.tree.map(lambda leaf, index=index: leaf.addressable_data(index), network)
            for index in range(mesh.size)
        ]
        # A second batch keeps a device busy while the host packs and unpacks the first.
        self._workers = max(2 * mesh.size, min(os.cpu_count() or 1, 8) * (platform == "cpu"))
        self._packs = network.read_after is not None
        self._batch = _TOKENS_AT_ONCE.get(platform, _ACCELERATOR_TOKENS)
        self._tile = max(self._batch * _LOGITS_PER_TOKEN // network.sizes()[1], 64)
        self._widths: dict[int, set[int]] = {}

    def read(
        self,
        texts: Sequence[Sequence[int] | np.ndarray],
        *,
        started: bool = False,
        advance: Callable[[int], None] = lambda texts: None,
    ) -> list[TokenScores]:
        """Each text's scores, as long as the text. Its first token has 0, and is not greedy.

        With `started`, the first token is a start token, and opens every window of its text.
        `advance` is told how many more texts have been begun.
        """
        arrays = [np.asarray(text, np.int32) for text in texts]
        found = [TokenScores(*(np.full(len(text), least) for least in _LEAST)) for text in arrays]
        pieces = list(packing.windows(arrays, self.window, started))
        groups = packing.by_prefix(pieces, self._batch) if self._packs else [(0, pieces)]
        for length, group in groups if pieces else ():
            self._read_group(length, group, found, advance)
        for scores in found:
            scores.log_prob[:1] = scores.standardized[:1] = 0
        return found

    def _read_group(
        self,
        length: int,
        group: list[Window],
        found: list[TokenScores],
        advance: Callable[[int], None],
    ) -> None:
        def keep(piece: Window, offset: int, scores: Sequence[np.ndarray]) -> None:
            for whole, part in zip(found[piece.text], scores, strict=True):
                place = whole[piece.start + offset + 1 :][: len(part)]
                np.maximum(place, part, out=place)

        padded, prefixes = 0, [None] * len(self._copies)
        if length:
            padded = min(32 * -(-length // 32), self.window)
            tokens = np.pad(group[0].tokens[:length], (0, padded - length))
            prefixes = [copy.read_prefix(copy.params, tokens) for copy in self._copies]
        lengths = [len(piece.tokens) - length - 1 for piece in group]
        widths = self._widths.setdefault(padded, set())
        price = max(_COMPILATION / self.parameters, self._batch)
        batches = []
        for width, rows in packing.pack(
            lengths, several=self._packs, compiled=widths, price=price, limit=self.window
        ):
            widths.add(width)
            count = max(self._batch // width, 1 if self._packs else 16)
            if self.parameters * self._batch > _COMPILATION / 4:
                count = min(count, len(rows))  # a shape of its own costs less than the padding
            for first in range(0, len(rows), count):
                pieces = [[group[index] for index in row] for row in rows[first : first + count]]
                batches.append(((count, width), pieces))
        devices = itertools.cycle(zip(self._copies, prefixes, strict=True))
        x64 = jax.enable_x64.value  # a setting of this thread, which workers do not inherit

        def run(device: tuple[Network, PyTree], batch: tuple[Any, ...]) -> list[Any]:
            with jax.enable_x64(x64):
                return self._read_batch(*device, length, *batch)

        with ThreadPoolExecutor(self._workers) as pool:
            for placed in pool.map(run, devices, batches):
                for piece, scores in placed:
                    keep(piece, length, scores)
                advance(sum(piece.start == 0 for piece, _ in placed))
        if length:
            (common,) = self.read([group[0].tokens[: length + 1]])
            for piece in group:
                keep(piece, 0, [each[1:] for each in common])

    def _read_batch(
        self,
        network: Network,
        prefix: PyTree,
        length: int,
        shape: tuple[int, int],
        rows: list[list[Window]],
    ) -> list[tuple[Window, list[Any]]]:
        arrays: Any = np.zeros((3, *shape), np.int32)
        tokens, targets, offsets = arrays
        places = []
        for row, pieces in enumerate(rows):
            column = 0
            for piece in pieces:
                own = piece.tokens[length:]
                place = row, slice(column, column := column + len(own) - 1)
                tokens[place], targets[place] = own[:-1], own[1:]
                offsets[place] = np.arange(len(own) - 1)
                places.append((piece, place))
        if network.read_after:
            hidden = network.read_after(network.params, prefix, length, tokens, offsets)
        else:
            hidden = _hidden_states(network, tokens)
        scores = jax.device_get(_score(network, hidden, targets, self._tile))
        return [(piece, [each[place] for each in scores]) for piece, place in places]
