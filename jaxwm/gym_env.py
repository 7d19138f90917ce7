"""A Gymnasium environment whose dynamics are a world model."""

from collections.abc import Callable

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from jaxwm.arrays import Json
from jaxwm.models.base import Carry, Origin, Prediction, WorldModel
from jaxwm.models.history import History
from jaxwm.planning.sampling import action_bounds

Reward = Callable[[np.ndarray, np.ndarray, np.ndarray], float]  # (state, action, next state)
_LARGEST = float(np.finfo(np.float32).max) / 4  # finite, since checkers and wrappers dislike inf


class WorldModelEnv(gymnasium.Env):
    """A model's predictions as an environment.

    An episode begins at a random one of `starts`, or at `reset(options={"state": ...})`. It is
    truncated after `max_steps`, since a model drifts, and where a prediction is not finite;
    `info["diverged"]` then says so. An ensemble adds `info["uncertainty"]`.

    Args:
        model: the dynamics.
        reward: from a state [S], an action [A] and the next state [S].
        starts: states [N, S], or histories [N, C, S] whose last row is the present. Given fewer
            rows than its context, the model takes the system to have been at rest.
        bounds: the lowest and the highest action, each a number or [A].
        past_actions: with histories, the actions between their rows [N, C - 1, A]. `reset` takes
            the option of the same name with a history as its "state".
        is_terminal: whether a state [S] ends the episode.
        max_steps: of an episode.

    Raises:
        InputError: if a shape does not fit the model.
    """

    def __init__(
        self,
        model: WorldModel,
        reward: Reward,
        starts: ArrayLike,
        bounds: tuple[ArrayLike, ArrayLike],
        *,
        past_actions: ArrayLike | None = None,
        is_terminal: Callable[[np.ndarray], bool] = lambda state: False,
        max_steps: int = 100,
    ) -> None:
        starts = np.atleast_2d(starts)
        model = model.for_environment(None, starts.shape[-1])
        self._starts = History.checked(starts, past_actions, model.sizes, "starts", batched=True)
        self._reward, self._is_terminal, self._max_steps = reward, is_terminal, max_steps
        (state_size, action_size), (origin, centred) = model.sizes, model.centred()
        self._model, self._dtype = jax.device_put(centred), np.float64 if origin else np.float32
        self._origin = origin or Origin.none()
        self._low, self._high = action_bounds(bounds, action_size).astype(self._dtype)
        self.observation_space = Box(-_LARGEST, _LARGEST, (state_size,), self._dtype)
        self.action_space = Box(self._low, self._high, dtype=self._dtype)
        self._carry: Carry = None

    def reset(
        self, *, seed: int | None = None, options: Json | None = None
    ) -> tuple[np.ndarray, Json]:
        """Begin an episode, and return its present state [S]."""
        super().reset(seed=seed)
        drawn = [self.np_random.integers(len(self._starts.states))]
        history = History(*(np.take(part, drawn, axis=0) for part in self._starts))
        if options and "state" in options:
            given = options["state"], options.get("past_actions")
            history = History.checked(*given, self._model.sizes, "reset")
        self._state, self._steps = np.array(history.states[0, -1], self._dtype), 0
        self._carry = _begin(self._model, self._origin.taken_from(history))
        return self._state.copy(), {}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, Json]:
        """Apply an action [A], clipped to the bounds."""
        if self._carry is None:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        action = np.reshape(action, self._low.shape).clip(self._low, self._high).astype(self._dtype)
        noise = self.np_random.standard_normal((1, *self._model.noise_shape), np.float32)
        centred = np.asarray(action[None] - self._origin.action, np.float32)
        self._carry, prediction = _step(self._model, self._carry, centred, noise)
        state = np.asarray(prediction.state)[0] + np.asarray(self._origin.state)
        if not (np.abs(state) <= _LARGEST).all():
            return self._state.copy(), 0.0, False, True, {"diverged": True}
        info: Json = {"diverged": False}
        if prediction.uncertainty is not None:
            info["uncertainty"] = prediction.uncertainty.item()
        reward = float(self._reward(self._state, action, state))
        self._state, self._steps = state, self._steps + 1
        truncated = self._steps >= self._max_steps
        return state.copy(), reward, bool(self._is_terminal(state)), truncated, info


@jax.jit
def _begin(model: WorldModel, history: History) -> Carry:
    return model.begin(history)


@jax.jit
def _step(
    model: WorldModel, carry: Carry, action: jax.Array, noise: jax.Array
) -> tuple[Carry, Prediction]:
    return model.step(carry, action, noise)
