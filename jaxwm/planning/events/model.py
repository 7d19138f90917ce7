"""A world model that jumps: which events can happen in a situation, and what they lead to."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.arrays import Array
from jaxwm.models.network import Params, apply_network, init_params
from jaxwm.planning.events.cutting import Situation

BLOCKED = -3.0  # reports call an event with a lower plausibility blocked
_FAR, _NEAR = 8.0, 2.0  # the two scales at which offsets are shown, in steps of the hand
_WIDTH, _POOLED = 48, 24


class Tables(NamedTuple):
    """The part of the model that is counted."""

    kinds: np.ndarray  # [O, kinds] one-hot; the first C rows are also the movers' own
    sites: np.ndarray  # [K, P] of the switches
    allowed: np.ndarray  # [O, D, V] whether an operator works with a light at that level
    outcomes: np.ndarray  # [O, D, V] the level that the light has afterwards
    carries: np.ndarray  # [O, C] whether an operator can take that mover along


class Judgement(NamedTuple):
    """What the networks make of one event among the movers."""

    # The log of how much oftener play has such events than guessing does; far below 0 is never.
    plausibility: jax.Array
    carried: jax.Array  # [C] the logit of each mover's going along
    shifts: jax.Array  # [C, P] and how far it then goes


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class EventModel:
    tables: Tables
    params: dict[str, Params]

    def judge(self, places: Array, operator: Array, target: Array) -> Judgement:
        """The movers' places [C, P], an operator, and its target [P].

        One network looks at each other mover from the event's site and from its target, and a
        second at the strongest of those findings. So it does not matter which cube is which.
        """
        kinds, count = jnp.asarray(self.tables.kinds), len(places)
        if not count:
            return Judgement(jnp.zeros(()), jnp.zeros(0), jnp.asarray(places))
        site = jnp.concatenate([places, self.tables.sites])[operator]
        target = jnp.where(operator < count, target, site)
        offsets = jnp.concatenate([places - site, places - target], axis=1)
        lengths = jnp.sqrt(jnp.square(offsets).reshape(count, 2, -1).sum(axis=2) + 1e-6)
        offsets = jnp.concatenate([offsets, lengths], axis=1)
        own = jnp.broadcast_to(kinds[operator], (count, kinds.shape[1]))
        pairs = jnp.concatenate(
            [offsets / _FAR, jnp.tanh(offsets / _NEAR), own, kinds[:count]], axis=1
        )
        findings, carried, shifts = jnp.split(
            apply_network(self.params["pairs"], pairs), [_POOLED, _POOLED + 1], axis=1
        )
        others = (jnp.arange(count) != operator)[:, None]
        strongest = jnp.where(others, jax.nn.softplus(findings), 0).max(axis=0)
        whole = jnp.concatenate([strongest, site / _FAR, target / _FAR, kinds[operator]])
        return Judgement(
            apply_network(self.params["whole"], whole)[0], carried[:, 0], _FAR * shifts
        )

    def step(
        self, situation: Situation, operator: jax.Array, target: jax.Array
    ) -> tuple[Situation, jax.Array, jax.Array]:
        """The situation after an event, whether the lights allow it, and its plausibility."""
        tables, (levels, places) = jax.tree.map(jnp.asarray, self.tables), situation
        entries = operator, jnp.arange(len(levels)), levels
        judgement = self.judge(places, operator, target)
        along = tables.carries[operator] & (judgement.carried > 0)
        shifted = places + jnp.where(along[:, None], judgement.shifts, 0)
        own = (jnp.arange(len(places)) == operator)[:, None]
        after = Situation(tables.outcomes[entries], jnp.where(own, target, shifted))  # type: ignore[arg-type]
        return after, tables.allowed[entries].all(), judgement.plausibility


def first_params(tables: Tables, seed: int) -> dict[str, Params]:
    kinds, size = tables.kinds.shape[1], tables.sites.shape[1]
    pairs = init_params(seed, 4 * (size + 1) + 2 * kinds, _POOLED + 1 + size, (_WIDTH, _WIDTH))
    # Findings that all began at zero would stay equal to each other for ever.
    last = pairs["layer2"]["kernel"]
    last[:, :_POOLED] = np.random.default_rng(seed).normal(0, _WIDTH**-0.5, (_WIDTH, _POOLED))
    return {
        "pairs": pairs,
        "whole": init_params(seed + 1, _POOLED + 2 * size + kinds, 1, (_WIDTH, _WIDTH)),
    }
