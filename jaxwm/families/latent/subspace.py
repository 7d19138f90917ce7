"""The linear model that least squares finds, by subspace identification.

The future is regressed on the past and on the future's actions. The directions of the past that say
most about it, beyond the present reading, are the hidden state. One more regression steps that.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxwm.families.latent.chart import features, move_between
from jaxwm.families.latent.log import Log, fitted, flat, least_squares, rms
from jaxwm.families.latent.model import Params, past_inputs

_WINDOWS = 10_000


class LinearFit(NamedTuple):
    context: int
    order: int  # hidden numbers
    params: Params  # of one member


class Variant(NamedTuple):
    # Whether angles and orientations are read. The model can then feel gravity, but it may run
    # away where they repeat each other.
    periodic: bool
    ridge: float  # needed where the actions are so smooth that their past foretells their future


def linear_fits(
    log: Log, context: int, variant: Variant, orders: Sequence[int]
) -> Iterator[LinearFit]:
    """One for each of the `orders` that this much history can tell."""
    layout, chart = log.layout, log.chart
    ahead = max(1, min(context, log.data.fit_horizon(2 * context - 1) - context + 1))
    points, actions = log.windows(context, ahead, _WINDOWS)
    past, next_past = (
        np.asarray(
            past_inputs(layout, chart, points[:, n : n + context], actions[:, n : n + context - 1])
        )
        for n in (0, 1)
    )
    moves = np.asarray(
        move_between(layout, chart, points[:, context - 1 : -1], points[:, context:])
    )
    ways = moves.cumsum(axis=1)
    future = flat(ways / (rms(ways, (0, 1)) + 1e-12))
    seen = np.asarray(features(layout, points[:, context - 1]))
    ignored = slice(len(layout.read), len(layout.read) if variant.periodic else seen.shape[1])
    past[:, ignored] = seen[:, ignored] = 0
    both = least_squares(
        np.hstack([past, flat(actions[:, context - 1 : -1])]), future, variant.ridge
    )
    kernel = both["kernel"][: past.shape[1]]
    known = least_squares(seen, past @ kernel)
    kernel[: seen.shape[1]] -= known["kernel"]
    told = past @ kernel - known["bias"]
    variances, directions = (part[..., ::-1] for part in np.linalg.eigh(told.T @ told / len(told)))
    rank = int((variances > 1e-10).sum())
    basis = directions[:, : min(rank, max(orders))] / np.sqrt(variances[: min(rank, max(orders))])
    widest = {"kernel": kernel @ basis, "bias": -known["bias"] @ basis}
    states = fitted(widest, past), fitted(widest, next_past)
    for order in sorted({min(order, rank) for order in orders}):
        hidden = {name: part[..., :order] for name, part in widest.items()}
        now, later = (state[:, :order] for state in states)
        inputs = np.hstack([seen, now, actions[:, context - 1]])
        transition = least_squares(inputs, np.hstack([moves[:, 0], later - now]))
        # The present reading needs no correction: the hidden state already holds its true part.
        encoder = {
            name: np.concatenate([np.zeros((*part.shape[:-1], layout.move_size)), part], axis=-1)
            for name, part in hidden.items()
        }
        params: Params = {
            "encoder": {"linear": {**encoder}},
            "transition": {"linear": {**transition}},
        }
        yield LinearFit(context, order, params)
