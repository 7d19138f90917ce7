"""The observed rows that a model starts from. Every caller of a model builds them here."""

from typing import NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxwm.arrays import Array, namespace
from jaxwm.errors import InputError


class History(NamedTuple):
    """Observed states, oldest first, and the actions between them. NumPy and JAX alike."""

    states: Array  # [B, C, S]
    actions: Array  # [B, C - 1, A]

    @classmethod
    def at(cls, states: Array, actions: Array, now: Array, first: Array, resting: Array) -> Self:
        """The C rows up to each row `now` [B] of a log, [N, S] and [N, A].

        Before the row `first` [B] nothing is known, so the system is taken to have stood in that
        state under the `resting` actions [C - 1, A].
        """
        xp = namespace(states, actions, now, first, resting)
        wanted = now[:, None] + xp.arange(-len(resting), 1, dtype=now.dtype)
        rows = xp.maximum(wanted, first[:, None])
        known = (wanted == rows)[:, :-1, None]
        taken = xp.take(actions, rows[:, :-1], axis=0)
        return cls(xp.take(states, rows, axis=0), xp.where(known, taken, resting))

    @classmethod
    def of(cls, states: Array, action_size: int) -> Self:
        """From the present states [B, S] alone."""
        nothing = namespace(states).zeros((len(states), 0, action_size), states.dtype)
        return cls(states[:, None], nothing)

    @classmethod
    def checked(
        cls,
        states: ArrayLike,
        actions: ArrayLike | None,
        sizes: tuple[int, int],
        what: str,
        *,
        batched: bool = False,
    ) -> Self:
        """From a user's state [S], or states [C, S] and actions [C - 1, A]; each may be `batched`.

        Raises:
            InputError: about `what`, if the shapes do not fit each other or a model's `sizes`.
        """
        given = as_array(states)
        rows = given if batched else given[None]
        rows = rows[:, None] if rows.ndim == 2 else rows
        between: Array = np.zeros((len(rows), 0, sizes[1]), np.float32)
        if actions is not None:
            between = as_array(actions) if batched else as_array(actions)[None]
        fitting = rows.ndim == 3 and rows.size and rows.shape[2] == sizes[0]
        if not fitting or between.shape != (len(rows), rows.shape[1] - 1, sizes[1]):
            n = "N, " if batched else ""
            raise InputError(
                f"{what} needs a state [{n}{sizes[0]}], or states [{n}C, {sizes[0]}] and "
                f"past_actions [{n}C - 1, {sizes[1]}], not {list(given.shape)}"
                + ("" if actions is None else f" and {list(np.shape(actions))}")
            )
        return cls(rows, between)

    def filled(self, resting: Array) -> "History":
        """With at least as many actions as `resting` [C - 1, A], by the rule of `at`."""
        batch, count, _ = self.states.shape
        if count > len(resting):
            return self
        xp = namespace(*self, resting)
        actions = xp.pad(self.actions, ((0, 0), (0, 1), (0, 0)))
        log = (part.reshape(batch * count, part.shape[2]) for part in (self.states, actions))
        first = xp.arange(batch, dtype="int32") * count
        return History.at(next(log), next(log), first + count - 1, first, resting)

    def after(self, actions: Array, states: Array) -> "History":
        """As many rows, once `actions` [B, T, A] have led to `states` [B, T, S]."""
        xp, steps = namespace(*self, actions, states), states.shape[1]
        return History(
            xp.concatenate([self.states, states], axis=1)[:, steps:],
            xp.concatenate([self.actions, actions], axis=1)[:, steps:],
        )


def as_array(values: ArrayLike) -> Array:
    """JAX's arrays stay on their device, or traced."""
    return values if isinstance(values, jax.Array) else np.asarray(values)
