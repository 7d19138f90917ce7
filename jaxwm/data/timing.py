"""Tell whether a row's action leads to the next row, or is the one that led to its own."""

import numpy as np

from jaxwm.data.geometry import difference
from jaxwm.data.log import Log, windows_sample
from jaxwm.data.motion import least_squares
from jaxwm.data.schema import Geometry

_MOST_FEATURES = 400


def acts_on_own_row(log: Log, geometry: Geometry) -> bool:
    """Whether a step is explained by the action of the row that it arrives at, and by no other.

    A controller also ties an action to its own row, by reacting to it. That is told apart by the
    action following from that row's state.
    """
    states, actions = log.states, log.actions
    features = 2 * states.shape[1] + 3 * actions.shape[1]
    rows = windows_sample(log.ends, 3, 6000) + 1
    if log.measured is not None:
        rows = rows[log.measured[rows[:, None] + np.arange(-1, 2)].all(axis=1)]
    if actions.shape[1] == 0 or not 10 * features < len(rows) or features > _MOST_FEATURES:
        return False
    steps = difference(states[rows + 1], states[rows], geometry)
    past = [states[rows], difference(states[rows], states[rows - 1], geometry), actions[rows - 1]]
    leaving, arriving = actions[rows], actions[rows + 1]

    def unexplained(targets: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        weights, shift = least_squares(np.hstack(inputs), targets)
        return np.asarray((targets - np.hstack(inputs) @ weights - shift).var(axis=0))

    as_usual = unexplained(steps, *past, leaving)
    explained = unexplained(steps, *past, leaving, arriving) < 0.2 * as_usual
    # An action that is held for some rows is in the past too, so only its changes are compared.
    usual_works = as_usual < 0.5 * unexplained(steps, *past)
    late_alone = unexplained(steps, *past[:2], arriving) < 0.3 * as_usual
    reacts = unexplained(arriving, states[rows + 1]) < 0.2 * arriving.var(axis=0)
    return bool((explained & late_alone).any() and not usual_works.any() and not reacts.any())


def with_actions_a_row_earlier(log: Log) -> Log:
    """Each action beside the state that it was applied in. Works in place."""
    log.actions[:-1] = log.actions[1:]
    return log
