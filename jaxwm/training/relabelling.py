"""More data from identical bodies: an episode is just as true with their columns swapped."""

from itertools import islice, permutations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.arrays import Array
from jaxwm.data.canonical import Environments
from jaxwm.data.normalizer import Normalizer

MAX_ORDERINGS = 720


class Relabellings(NamedTuple):
    """In environment e, relabelling p of a normalised row is `row[order] * gain + shift`."""

    order: Any  # [E, P, S + A]
    gain: Any  # [E, P, S + A]
    shift: Any  # [E, P, S + A]


def relabellings(environments: Environments, normalizer: Normalizer) -> Relabellings | None:
    """One per ordering of the interchangeable bodies. `normalizer` covers a canonical row."""
    columns, orders = np.arange(len(normalizer.scale)), []
    for schema in environments.schemas:
        bodies = [
            np.concatenate([columns[environments.canonical.columns(name)] for name in fields])
            for fields in schema.interchangeable
        ] or [columns]
        swapped = [np.concatenate(each) for each in islice(permutations(bodies), MAX_ORDERINGS)]
        orders.append(np.tile(columns, (len(swapped), 1)))
        orders[-1][:, swapped[0]] = swapped
    if (count := max(map(len, orders))) == 1:
        return None
    order = np.stack([np.resize(each, (count, len(columns))) for each in orders])
    gain = normalizer.scale[order] / normalizer.scale
    return Relabellings(order, gain, normalizer.normalize(normalizer.offset[order]))


def relabel(
    windows: jax.Array, starts: Array, environments: jax.Array, table: Relabellings | None
) -> jax.Array:
    """[B, T, S + A] -> the same. Neighbouring windows overlap, and take turns at the labellings."""
    if table is None:
        return windows
    order, gain, shift = (part[environments, starts % part.shape[1]][:, None] for part in table)
    return jnp.take_along_axis(windows, order, axis=2, mode="promise_in_bounds") * gain + shift
