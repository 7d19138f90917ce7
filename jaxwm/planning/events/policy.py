"""What the policy sees of one event, and the rows of play data that show it how to act."""

import numpy as np

from jaxwm.data.trajectories import Trajectories
from jaxwm.planning.events.columns import heading
from jaxwm.planning.events.operators import Deeds, Layout, reach
from jaxwm.planning.proposal_job import Demonstrations

CHUNK = 10
_FAR, _NEAR = 8.0, 1.5  # the two scales at which offsets are shown, in steps of the hand
_LONGEST_RETREAT = 30
_WANDERING = 4  # one in this many of the rows before an approach is kept


def features(
    layout: Layout,
    states: np.ndarray,
    operator: int,
    targets: np.ndarray,
    headings: np.ndarray,
    switched: np.ndarray,
) -> np.ndarray:
    """Show one thing alone, from the hand, so that alike things look alike.

    Args:
        states: [B, S].
        operator: the one to bring about.
        targets: [B, P] where it is to end.
        headings: [B, G] `Layout.headings` as they are to be then.
        switched: [B] whether its lights have changed already.

    Returns:
        [B, F].
    """
    operators, position = layout.operators, layout.hand.place(states)
    site = layout.sites(layout.things.movers(states))[:, operator]
    ways = np.stack([site - position, targets - position, targets - site], axis=1)
    squares = np.square(ways[..., :-1])
    # The distance from each line along an axis says, for one, whether the hand is above the thing.
    aside = np.sqrt(np.maximum(squares.sum(axis=2, keepdims=True) - squares, 0))
    ways = np.concatenate([ways, aside], axis=2).reshape(len(states), -1)
    harmonics = operators.harmonics[operator]
    wrist = heading(layout.hand.angles(states)).conj() ** harmonics * (harmonics > 0)
    turns = np.concatenate([layout.headings(states, operator) * wrist, headings * wrist], axis=1)
    kind = np.arange(operators.kinds.max() + 1) == operators.kinds[operator]
    parts = [ways / _FAR, np.tanh(ways / _NEAR), turns.real, turns.imag, position / _FAR]
    parts += [layout.hand.grips(states), switched[:, None], np.tile(kind, (len(states), 1))]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def demonstrations(
    layout: Layout, data: Trajectories, deeds: Deeds, clean: np.ndarray
) -> Demonstrations:
    """Label the rows around each `clean` [E] event with what the event turned out to be.

    They run from the approach until the hand has left, so that the policy learns to let go. Some
    earlier rows, in which the hand was still wandering, teach it to get away from the last thing.
    """
    operators, first, last = layout.operators, deeds.events.first, deeds.events.last
    episodes = data.episode_of(first)
    begins, stops = data.bounds[episodes], data.bounds[episodes + 1] - CHUNK
    after = np.minimum(last[:, None] + np.arange(_LONGEST_RETREAT), stops[:, None])
    away = reach(layout.hand.place(data.states[after]), deeds.targets[:, None])
    left = away > operators.clearance[deeds.operators, None]
    ends = np.minimum(last + np.where(left.any(axis=1), left.argmax(axis=1), 0) + 2, stops)
    free = np.maximum(np.append(0, ends[:-1] - 2), begins)

    seen, done = [], []
    for operator in np.flatnonzero(operators.counts).tolist():
        own, approach = (
            np.flatnonzero(clean & (deeds.operators == operator)),
            int(operators.approach[operator]),
        )
        rows = first[own, None] + np.arange(-2 * approach, (ends - first)[own].max(initial=0))
        kept = (rows >= free[own, None]) & (rows < ends[own, None])
        kept &= (rows >= first[own, None] - approach) | (rows % _WANDERING == 0)
        events, rows = own[np.nonzero(kept)[0]], rows[kept]
        states = data.states[rows]
        lights = layout.things.levels_of(states) != deeds.events.before.levels[events]
        headings = layout.headings(data.states[last[events] + 2], operator)
        if len(rows):
            seen.append(
                features(
                    layout, states, operator, deeds.targets[events], headings, lights.any(axis=1)
                )
            )
            done.append(data.actions[rows[:, None] + np.arange(CHUNK)])
    return Demonstrations(np.concatenate(seen), np.concatenate(done))
