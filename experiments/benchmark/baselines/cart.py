"""The cart planner for an affine model, in vectorised NumPy and in plain Python."""

from operator import itemgetter
from typing import Any

import numpy as np

from jaxwm.cart.declared import FORCES
from jaxwm.cart.world import interval_cost


def plan_in_numpy(weights: np.ndarray, states: np.ndarray, horizon: int, width: int) -> np.ndarray:
    """Weights [5, 2] and states [N, 2] -> first forces [N]."""
    (cx, cv), (xx, xv), (vx, vv), (ux, uv) = weights[:4]
    forces, count = np.array(FORCES), len(states)
    x, v, cost = states[:, :1], states[:, 1:], np.zeros((count, 1))
    first = np.broadcast_to(forces, (count, len(forces)))
    for level in range(horizon):
        x, v = (
            (cx + x * xx + v * vx)[..., None] + forces * ux,
            (cv + x * xv + v * vv)[..., None] + forces * uv,
        )
        cost = (cost[..., None] + interval_cost(x, v, forces)).reshape(count, -1)
        kept = np.argsort(cost, axis=1, kind="stable")[:, :width]
        x, v, cost = (np.take_along_axis(a.reshape(count, -1), kept, 1) for a in (x, v, cost))
        first = np.take_along_axis(first, kept // len(forces) if level else kept, 1)
    return first[:, 0]


def plan_in_python(weights: np.ndarray, states: np.ndarray, horizon: int, width: int) -> np.ndarray:
    """Weights [5, 2] and states [N, 2] -> first forces [N]."""
    (cx, cv), (xx, xv), (vx, vv), (ux, uv) = weights[:4].tolist()
    answers = []
    for start in states.tolist():
        beam: list[tuple[Any, ...]] = [(0.0, *start, None)]
        for _ in range(horizon):
            children = []
            for cost, x, v, first in beam:
                for force in FORCES:
                    next_x = cx + x * xx + v * vx + force * ux
                    next_v = cv + x * xv + v * vv + force * uv
                    total = cost + interval_cost(next_x, next_v, force)
                    children.append((total, next_x, next_v, force if first is None else first))
            beam = sorted(children, key=itemgetter(0))[:width]
        answers.append(beam[0][3])
    return np.array(answers)
