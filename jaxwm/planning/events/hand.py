"""Find the hand: the columns that the actions steer, through which the agent touches the world."""

from typing import NamedTuple

import numpy as np

from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.planning.events.columns import (
    NO_EVENTS,
    Readout,
    correlation,
    find_angles,
    heading,
    thinned,
)

_LONG = 8  # steps over which a position adds up its action, and a gripper has long saturated
_ADDS_UP = 0.6  # squared correlation, over those steps, of a position or an angle with its action
_RESPONDS = 0.05  # and over two steps, of a grip
_PREFER_ANGLE = 0.1  # a wrist joint follows the same action as the heading that it turns
_AS_GOOD_AS_ZERO = 0.2  # contacts bias the estimate of the resting action


class Hand(NamedTuple):
    axes: Readout  # [H] its position; the unit is one step at the largest action
    angles: Readout  # [G, 2] cosine and sine of each heading
    grips: Readout  # [K] other steered columns, standardised
    rest: np.ndarray  # [A] the action that moves it least

    def place(self, states: np.ndarray) -> np.ndarray:
        """[..., S] -> [..., P] its position, and a 0 where a mover's place has a dial's setting."""
        axes = self.axes(states)
        return np.concatenate([axes, np.zeros_like(axes[..., :1])], axis=-1)

    @property
    def columns(self) -> np.ndarray:
        return np.concatenate(
            [part.columns.ravel() for part in (self.axes, self.angles, self.grips)]
        )


def find_hand(data: Trajectories) -> Hand:
    """Give each action the column, or the angle, whose change follows it most closely.

    The actions must run from -1 to 1. Raises InputError if no column adds up an action.
    """
    states, size = data.states, data.sizes[0]
    starts = thinned(data.window_starts(_LONG))
    angles = find_angles(states, np.arange(size)) if len(starts) else []

    def changes(steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Of each column and then of each angle [N, S + angles], and the mean action [N, A]."""
        rows = starts[:, None] + np.arange(steps + 1)
        turns = (
            np.angle(heading(angle(states[rows.ravel()]))).reshape(rows.shape) for angle in angles
        )
        turned = [np.diff(np.unwrap(turn), axis=1).sum(axis=1) for turn in turns]
        moved = np.column_stack([states[starts + steps].astype(float) - states[starts], *turned])
        # A joint that wraps around now and then would otherwise look unrelated to anything.
        moved = moved.clip(*np.quantile(moved, [0.02, 0.98], axis=0))
        return moved / steps, data.actions[rows[:, :-1]].mean(axis=1, dtype=float)

    axes, turning, grips = [], [], []
    rest = np.median(thinned(data.actions), axis=0).astype(float)
    if len(starts) > 1:
        (moved, pushed), brief = changes(_LONG), correlation(*changes(2))
        lasting = correlation(moved, pushed)
        merit = lasting**2 + _PREFER_ANGLE * (np.arange(len(lasting)) >= size)[:, None]
        for action in np.argsort(-merit.max(axis=0)):
            best = int(merit[:, action].argmax())
            if lasting[best, action] ** 2 > _ADDS_UP:
                gain, drift = np.polyfit(pushed[:, action], moved[:, best], 1)
                rest[action] = -drift / gain
                if best >= size:
                    angle, way = angles[best - size], np.array([1, np.sign(gain)])
                    turning.append(
                        (action, Readout(angle.columns, angle.scale * way, angle.offset * way))
                    )
                else:
                    axes.append((action, _scaled(states, best, gain)))
            elif brief[best := int(np.abs(brief[:size, action]).argmax()), action] ** 2 > _RESPONDS:
                unit = np.sign(brief[best, action]) * states[:, best].std(dtype=float)
                grips.append((action, _scaled(states, best, unit)))
            merit[best] = brief[best] = 0
    if not axes:
        raise InputError(NO_EVENTS.format("no column moves at a rate that an action sets"))

    def stacked(found: list[tuple[int, Readout]], shape: tuple[int, ...]) -> Readout:
        return Readout.stack([part for _, part in sorted(found, key=lambda pair: pair[0])], shape)

    rest[np.abs(rest) < _AS_GOOD_AS_ZERO] = 0
    return Hand(stacked(axes, ()), stacked(turning, (2,)), stacked(grips, ()), rest)


def _scaled(states: np.ndarray, column: int, unit: float) -> Readout:
    centre = states[:, column].mean(dtype=float)
    return Readout(np.array(column), np.array(1 / unit), np.array(-centre / unit))
