"""How rows are handed to a framework whose convolutions want channels first."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxsec.core.images import channels_last, image_shape
from jaxsec.errors import InputError, in_brief


class Layout(NamedTuple):
    shape: tuple[int, ...]  # of one row, as the module takes it
    turned: bool  # whether the channels move to the front

    def __call__(self, x: jax.Array) -> jax.Array:
        x = channels_last(x).transpose(0, 3, 1, 2) if self.turned else x
        return x.reshape(len(x), *self.shape)


def choose_layout(
    name: str,
    shape: tuple[int, ...],
    attempt: Callable[[tuple[int, ...]], object],
    channels_first: bool | None,
    in_doubt: bool,
) -> Layout:
    """The first layout that a module runs on, of channels first, as stored, and flat.

    Args:
      name: for messages.
      shape: of one row, as it is stored.
      attempt: runs the module on rows of a shape.
      channels_first: the user's choice for pictures, if they made one.
      in_doubt: whether the module has trained weights, and no convolution to show their order.
    """
    flat, picture = (math.prod(shape),), image_shape(shape)
    layouts = [Layout(shape, False), Layout(flat, False)]
    colour = picture == shape and shape[2] > 1
    if picture and channels_first is not False:
        first = Layout((picture[2], *picture[:2]), True)
        layouts.insert(0 if len(shape) == 3 else 1, first)
        layouts = [first, Layout(flat, True)] if channels_first else layouts
    errors = {}
    for layout in layouts:
        try:
            attempt(layout.shape)
        except InputError:
            raise
        except Exception as error:  # the user's code
            errors[layout.shape] = f"{layout.shape} ({in_brief(error)[:150]})"
            continue
        if colour and in_doubt and channels_first is None:
            raise InputError(
                f"{name} has weights but no convolution, so it could expect its pictures' channels "
                "first or last; wrap it with channels_first=True or channels_first=False."
            )
        return layout
    raise InputError(
        f"{name} fails on rows of shape {' and '.join(list(errors.values())[:2])}; check that it "
        "takes a batch of them."
    )
