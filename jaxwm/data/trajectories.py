"""Logged episodes, and the windows that can be cut from them."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from jaxwm.data.normalizer import Normalizer


@dataclass(frozen=True, eq=False)
class Trajectories:
    """Episodes laid end to end. The action in an episode's last row has no successor."""

    # In the user's units: float32, or float64 if a column lies too far from zero for that.
    states: np.ndarray  # [N, S]
    actions: np.ndarray  # [N, A]; A may be 0
    bounds: np.ndarray  # [E + 1]; episode e is rows bounds[e] to bounds[e + 1] - 1
    measured: np.ndarray | None = None  # [N] False where a row was filled in; None if none was

    @property
    def episodes(self) -> int:
        return len(self.bounds) - 1

    @property
    def transitions(self) -> int:
        return len(self.states) - self.episodes

    @property
    def sizes(self) -> tuple[int, int]:
        """Width of a state and of an action."""
        return self.states.shape[1], self.actions.shape[1]

    @property
    def episode_steps(self) -> np.ndarray:
        """[E] transitions in each episode."""
        return np.diff(self.bounds) - 1

    def fit_horizon(self, horizon: int) -> int:
        """`horizon`, shortened until episodes that hold half of the transitions reach it."""
        steps = np.sort(self.episode_steps)
        return min(horizon, int(steps[np.searchsorted(np.cumsum(steps), steps.sum() / 2, "right")]))

    def window_starts(self, horizon: int) -> np.ndarray:
        """[W] every row that `horizon` more rows of the same episode follow."""
        last_rows = np.repeat(self.bounds[1:] - 1, np.diff(self.bounds))
        return np.flatnonzero(np.arange(len(last_rows)) + horizon <= last_rows).astype(np.int32)

    def episode_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds, rows, side="right") - 1

    def slice_episodes(self, first: int, stop: int) -> "Trajectories":
        bounds = self.bounds[first : stop + 1]
        rows = slice(bounds[0], bounds[-1])
        measured = None if self.measured is None else self.measured[rows]
        return Trajectories(self.states[rows], self.actions[rows], bounds - bounds[0], measured)

    @cached_property
    def state_range(self) -> np.ndarray:
        """[2, S] the lowest and the highest value of each column."""
        return column_range(self.states)

    @cached_property
    def action_range(self) -> np.ndarray:
        return column_range(self.actions)

    @property
    def state_normalizer(self) -> Normalizer:
        return Normalizer.fit(self.state_range)

    @cached_property
    def fingerprints(self) -> tuple[str, ...]:
        """A short hash of each episode, by which it is recognised in any other file.

        Rows that were filled in are left out, since their last bits depend on the processor.
        """

        def content(values: np.ndarray, rows: slice) -> bytes:
            return values[rows][... if self.measured is None else self.measured[rows]].tobytes()

        return tuple(
            hashlib.sha256(
                content(self.states, slice(first, stop))
                + content(self.actions, slice(first, stop - 1))
            ).hexdigest()[:12]
            for first, stop in pairwise(self.bounds)
        )

    @property
    def digest(self) -> str:
        return hashlib.sha256("".join(self.fingerprints).encode()).hexdigest()[:16]


def column_range(values: np.ndarray) -> np.ndarray:
    """[N, D] -> [2, D] the lowest and the highest value of each column, NaN aside."""
    # NumPy reduces long rows much faster than short ones, so 64 are laid side by side.
    whole, size = len(values) // 64 * 64, values.shape[1]
    wide = values[:whole].reshape(whole // 64, 64 * size)
    return np.stack(
        [
            pick.reduce(
                np.vstack([pick.reduce(wide, initial=np.nan).reshape(64, size), values[whole:]])
            )
            for pick in (np.fmin, np.fmax)
        ]
    )
