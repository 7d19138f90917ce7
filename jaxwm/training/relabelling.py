"""More data from identical bodies: an episode is just as true with their columns swapped."""

from itertools import permutations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema


class Relabellings(NamedTuple):
    """Relabelling p of a normalised row is `row[order[p]] * gain[p] + shift[p]`."""

    order: Any  # [P, S + A]
    gain: Any  # [P, S + A]
    shift: Any  # [P, S + A]


def relabellings(schema: Schema, normalizer: Normalizer) -> Relabellings | None:
    """One per ordering of the interchangeable bodies. `normalizer` covers a whole row."""
    if len(schema.interchangeable) < 2:
        return None
    columns = np.arange(len(normalizer.scale))
    bodies = [
        np.concatenate([columns[schema.columns(name)] for name in fields])
        for fields in schema.interchangeable
    ]
    swapped = [np.concatenate(ordering) for ordering in permutations(bodies)]
    order = np.tile(columns, (len(swapped), 1))
    order[:, swapped[0]] = swapped
    gain = normalizer.scale[order] / normalizer.scale
    return Relabellings(order, gain, normalizer.normalize(normalizer.offset[order]))


def relabel(windows: jax.Array, starts: jax.Array, table: Relabellings | None) -> jax.Array:
    """[B, T, S + A] -> the same. Neighbouring windows overlap, and take turns at the labellings."""
    if table is None:
        return windows
    order, gain, shift = (part[starts % len(part)][:, None] for part in table)
    return jnp.take_along_axis(windows, order, axis=2, mode="promise_in_bounds") * gain + shift
