"""A Gymnasium environment whose dynamics are a world model."""

from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxwm.errors import InputError
from jaxwm.models.base import WorldModel

Reward = Callable[[np.ndarray, np.ndarray, np.ndarray], float]  # (state, action, next state)
_LARGEST = float(np.finfo(np.float32).max) / 4  # finite, since checkers and wrappers dislike inf


class WorldModelEnv(gymnasium.Env):
    """Episodes begin at a random row of `starts` [N, S], or at `reset(options={"state": ...})`.

    They are truncated after `max_steps`, since a model drifts, and where a prediction is not
    finite; `info["diverged"]` then says so. An ensemble adds `info["uncertainty"]`.
    """

    def __init__(
        self,
        model: WorldModel,
        reward: Reward,
        starts: ArrayLike,
        bounds: tuple[ArrayLike, ArrayLike],
        *,
        is_terminal: Callable[[np.ndarray], bool] = lambda state: False,
        max_steps: int = 100,
    ) -> None:
        self._starts = np.atleast_2d(np.array(starts, np.float32))
        self._model = jax.device_put(model.for_environment(None, self._starts.shape[-1]))
        self._reward, self._is_terminal, self._max_steps = reward, is_terminal, max_steps
        state_size, action_size = self._model.sizes
        if self._starts.shape[1:] != (state_size,) or not len(self._starts):
            raise InputError(f"starts must be [N, {state_size}], not {list(self._starts.shape)}")
        self._low, self._high = (np.full(action_size, end, np.float32) for end in bounds)
        self.observation_space = gymnasium.spaces.Box(-_LARGEST, _LARGEST, (state_size,))
        self.action_space = gymnasium.spaces.Box(self._low, self._high)
        self._carry: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        drawn = self._starts[self.np_random.integers(len(self._starts))]
        state = np.array((options or {}).get("state", drawn), np.float32)
        if state.shape != drawn.shape:
            raise InputError(f"the state must be {list(drawn.shape)}, not {list(state.shape)}")
        self._state, self._steps = state, 0
        self._carry = self._model.start(state[None, None], np.zeros((1, 0, len(self._low)), "f4"))
        return state.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._carry is None:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        action = np.reshape(action, self._low.shape).clip(self._low, self._high).astype(np.float32)
        noise = self.np_random.standard_normal((1, *self._model.noise_shape), np.float32)
        self._carry, prediction = _step(self._model, self._carry, action[None], noise)
        state = np.asarray(prediction.state)[0]
        if not (np.abs(state) <= _LARGEST).all():
            return self._state.copy(), 0.0, False, True, {"diverged": True}
        info: dict[str, Any] = {"diverged": False}
        if prediction.uncertainty is not None:
            info["uncertainty"] = prediction.uncertainty.item()
        reward = float(self._reward(self._state, action, state))
        self._state, self._steps = state, self._steps + 1
        truncated = self._steps >= self._max_steps
        return state.copy(), reward, bool(self._is_terminal(state)), truncated, info


@jax.jit
def _step(model: WorldModel, carry: Any, action: jax.Array, noise: jax.Array) -> Any:
    return model.step(carry, action, noise)
