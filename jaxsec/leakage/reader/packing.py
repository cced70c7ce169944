"""Cuts texts into windows, finds the prefixes that they share, and packs the rest into rows."""

import bisect
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

_WIDTHS = sorted({max(size << shift, 16) // 8 * 8 for size in range(8, 16) for shift in range(19)})
_USUAL_WIDTH = 512
_ATTENTION_TOKENS = 2000  # a token's attention to this many costs about as much as the rest of it


class Window(NamedTuple):
    """Tokens that are read together. They stand for those of text `text` from `start` on."""

    text: int
    start: int
    tokens: np.ndarray


def windows(texts: Sequence[np.ndarray], size: int, keep_first: bool) -> Iterator[Window]:
    """Windows of up to `size` tokens that overlap by half, so that each token has some context.

    With `keep_first`, every window opens with its text's first token, which is a start token.
    """
    for index, tokens in enumerate(texts):
        for start in range(0, max(len(tokens) - size + size // 2, 1), size // 2):
            part = tokens[start : start + size]
            if start and keep_first:
                part = np.concatenate([tokens[:1], part[1:]])
            if len(part) > 1:
                yield Window(index, start, part)


def shared_length(first: Sequence[int] | np.ndarray, second: Sequence[int] | np.ndarray) -> int:
    """How many tokens two texts begin with in common."""
    length = min(len(first), len(second))
    return int(np.argmax(np.append(np.not_equal(first[:length], second[:length]), True)))


def by_prefix(pieces: Sequence[Window], price: int) -> list[tuple[int, list[Window]]]:
    """Groups of windows, each with the length of a prefix that is worth reading once.

    A group costs as much as `price` tokens. The token after a prefix is common to its group too,
    and is read with each window, to predict that window's first own token.
    """
    ordered = sorted(pieces, key=lambda piece: piece.tokens.astype(">u4").tobytes())
    shared = np.array(
        [shared_length(a.tokens[:-1], b.tokens[:-1]) - 1 for a, b in itertools.pairwise(ordered)]
    )

    def best(low: int, high: int, depth: int = 0) -> tuple[int, list[tuple[int, int, int]]]:
        """The most tokens that groups within `ordered[low:high]` save, and those groups."""
        links = shared[low : high - 1]
        if links.sum() <= price or depth > 64:
            return 0, []
        length = int(links.min())
        cuts = [low, *(low + 1 + np.flatnonzero(links == length)).tolist(), high]
        parts = [best(a, b, depth + 1) for a, b in itertools.pairwise(cuts)]
        apart = sum(saved for saved, _ in parts), [each for _, groups in parts for each in groups]
        together = length * len(links) - price, [(length, low, high)]
        return together if together[0] > apart[0] else apart

    spans = best(0, len(ordered))[1]
    grouped = {index for _, low, high in spans for index in range(low, high)}
    rest = [piece for index, piece in enumerate(ordered) if index not in grouped]
    return [(length, ordered[low:high]) for length, low, high in spans] + [(0, rest)] * bool(rest)


def pack(
    lengths: Sequence[int], *, several: bool, compiled: Collection[int], price: float, limit: int
) -> list[tuple[int, list[list[int]]]]:
    """Rows for texts of these lengths, as pairs of a width and the indices of each row's texts.

    Args:
      lengths: in tokens.
      several: whether a row may hold several texts end to end.
      compiled: widths that have code already. Any other costs as much as `price` tokens.
      price: see `compiled`.
      limit: the widest row.
    """

    def cheapest(indices: list[int]) -> tuple[float, list[tuple[int, list[list[int]]]]]:
        longest = lengths[indices[0]]
        widest = max(2 * longest, _USUAL_WIDTH if several else _WIDTHS[0])
        options = []
        for width in {min(w, limit) for w in _WIDTHS if longest <= w <= widest} | {*compiled}:
            if width >= longest:
                rows = _best_fit(indices, lengths, width) if several else [[i] for i in indices]
                cost = len(rows) * width * (1 + width / _ATTENTION_TOKENS)
                options.append((cost + price * (width not in compiled), [(width, rows)]))
        # A few long texts must not set the width of all the others.
        cut = sum(lengths[index] > longest // 2 for index in indices)
        whole = min(options)
        if cut == len(indices) or (several and longest <= _USUAL_WIDTH // 2):
            return whole
        (long_cost, long_rows), (cost, rest) = cheapest(indices[:cut]), cheapest(indices[cut:])
        return min(whole, (long_cost + cost, long_rows + rest))

    return cheapest(sorted(range(len(lengths)), key=lambda index: -lengths[index]))[1]


def _best_fit(indices: Sequence[int], lengths: Sequence[int], width: int) -> list[list[int]]:
    """Each text in turn joins the fullest row that has room for it."""
    rows: list[list[int]] = []
    rooms: list[tuple[int, int]] = []
    for index in indices:
        place = bisect.bisect_left(rooms, (lengths[index], 0))
        if place == len(rooms):
            rooms.append((width, len(rows)))
            rows.append([])
        room, row = rooms.pop(place)
        rows[row].append(index)
        bisect.insort(rooms, (room - lengths[index], row))
    return rows
