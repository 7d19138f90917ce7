"""What evaluation and planning may ask of a model."""

import abc
import dataclasses
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwm.arrays import Array, Json, PyTree
from jaxwm.backend.batching import run_batched
from jaxwm.backend.compiler import is_tracing
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.errors import InputError
from jaxwm.models.history import History, as_array
from jaxwm.models.layers import is_hidden, narrowed
from jaxwm.models.rollout import scan_steps, window_noise

Carry: TypeAlias = PyTree  # opaque; the batch comes first in every leaf, so a beam can gather it
FAR = 1024  # half-ranges from zero; further out, float32 steps exceed 0.01% of a column's range


class Prediction(NamedTuple):
    state: jax.Array  # [B, S] for a step and [B, T, S] for a rollout, in the data's own units
    uncertainty: jax.Array | None = None  # [B] or [B, T] in the units of NMSE, if there is one


class Samples(NamedTuple):
    states: Array  # [B, K, T, S]
    mean: Array  # [B, T, S]
    spread: Array  # [B, T, S] their standard deviation

    @classmethod
    def of(cls, states: Array) -> "Samples":
        return cls(states, states.mean(axis=1), states.std(axis=1))


class Origin(NamedTuple):
    """What is taken off float64 values before a model narrows them, and added back after."""

    state: Array  # [S] float64
    action: Array  # [A] float64

    @classmethod
    def none(cls) -> "Origin":
        """One that changes neither a value nor its type."""
        return cls(np.zeros((), np.float32), np.zeros((), np.float32))

    def taken_from(self, history: History) -> History:
        """The same rows as the centred model takes them, in float32."""
        return History(*(_float32(part - at) for part, at in zip(history, self, strict=True)))


@dataclasses.dataclass(frozen=True, eq=False)
class WorldModel(abc.ABC):
    """A pytree of parameters with pure methods. Pass it to `jit` as an argument.

    A family supplies `sizes`, `start` and `step`. Users call `rollout` and `sample`.
    """

    # An export's other entries. They are no part of the pytree, so they never cause a retrace.
    metadata: Json = dataclasses.field(default_factory=dict, kw_only=True, repr=False)

    @property
    @abc.abstractmethod
    def sizes(self) -> tuple[int, int]:
        """Width of a state and of an action."""

    @property
    def context(self) -> int:
        """The observed rows that the model wants, the present one included."""
        return 1

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """Standard normal numbers that one step of one window uses."""
        return (0,)

    @abc.abstractmethod
    def start(self, states: jax.Array, actions: jax.Array) -> Carry:
        """The carry after states [B, C, S] and the actions between them [B, C - 1, A].

        C is at least `context`. Callers use `begin`, which sees to that.
        """

    @abc.abstractmethod
    def step(self, carry: Carry, action: jax.Array, noise: jax.Array) -> tuple[Carry, Prediction]:
        """Advance by one action [B, A], with noise [B, *noise_shape]."""

    def unroll(self, carry: Carry, actions: jax.Array, noise: jax.Array) -> Prediction:
        """Advance by actions [B, T, A]. A family that predicts many steps at once overrides it."""
        prediction: Prediction = scan_steps(self.step, carry, actions, noise)[1]
        return prediction

    @property
    def resting_actions(self) -> Array:
        """[context - 1, A] the actions that stand in for those before the first observed row."""
        return np.zeros((self.context - 1, self.sizes[1]), np.float32)

    def begin(self, history: History) -> Carry:
        """The carry after a history of any length."""
        return self.start(*map(jnp.asarray, history.filled(self.resting_actions)))

    def for_environment(self, name: str | None, state_size: int) -> Self:
        """This model set to one of its environments: the named one, or the one of that width."""
        return self

    def for_data(self, name: str, schema: Schema) -> Self:
        """This model set to data of that schema, whose name the model need not know."""
        return self.for_environment(None, schema.sizes[0])

    def for_sampling(self, **settings: object) -> Self:
        """This model with other settings for drawing samples. One that draws none ignores them."""
        return self

    def for_mean(self) -> Self:
        """This model set to predict what it expects, whatever the noise."""
        return self

    def for_rollout(self, state_size: int, num_steps: int | None, environment: str | None) -> Self:
        """This model set to the last two arguments of `rollout`."""
        return self.for_environment(environment, state_size)

    def centred(self) -> tuple[Origin | None, Self]:
        """An origin, and this model for values less that origin; `None` if float32 is enough."""
        return None, self

    def with_bfloat16(self) -> Self:
        """This model with its hidden layers' products in bfloat16: faster, and less exact."""
        model: Self = narrowed(self, self._is_hidden)
        return model

    def _is_hidden(self, layer: str) -> bool:
        return is_hidden(layer)

    def predict(self, state: Array, actions: Array, noise: Array) -> jax.Array:
        """The traceable core of `rollout`, for its `state` and `actions`, and noise [B, T, ...]."""
        states = state[:, None] if state.ndim == 2 else state
        between, ahead = jnp.split(actions, [states.shape[1] - 1], axis=1)
        return self.unroll(self.begin(History(states, between)), ahead, jnp.asarray(noise)).state

    def rollout(
        self,
        state: ArrayLike,
        actions: ArrayLike,
        noise: ArrayLike | None = None,
        seed: int = 0,
        num_steps: int | None = None,
        environment: str | None = None,
    ) -> Array:
        """Predict the states that follow, in the data's own units.

        Args:
            state: the present state [B, S], or any number of observed ones [B, C, S], oldest
                first. Given fewer than `context`, the model takes the system to have been at rest.
            actions: [B, C - 1 + T, A]: those between the observed states, and then T more.
            noise: standard normal [B, T, *noise_shape], for a model that samples.
            seed: draws the noise, if none is given.
            num_steps: the work that a model which samples puts into each step.
            environment: for a model of several, where the state's width does not tell.

        Returns:
            [B, T, S] as a float32 JAX array. Where float32 cannot resolve the model's data, such as
            map coordinates, float64 input gives a float64 NumPy array.

        Raises:
            InputError: if the shapes do not fit the model or each other.
        """
        now, plan = as_array(state), as_array(actions)
        model = self.for_rollout(now.shape[-1] if now.ndim else 0, num_steps, environment)
        state_size, action_size = model.sizes
        observed = now.shape[1] if now.ndim == 3 else 1
        if (
            (now.ndim, plan.ndim) not in ((2, 3), (3, 3))
            or (len(now), now.shape[-1], plan.shape[2]) != (len(plan), state_size, action_size)
            or not 1 <= observed <= plan.shape[1] + 1
        ):
            raise InputError(
                f"rollout needs states [B, {state_size}] or [B, C, {state_size}] and actions "
                f"[B, C - 1 + T, {action_size}], not {list(now.shape)} and {list(plan.shape)}"
            )
        draws = None if noise is None or 0 in model.noise_shape else _float32(noise)
        steps = plan.shape[1] - observed + 1
        needed = (len(plan), steps, *model.noise_shape)
        if draws is not None and draws.shape != needed:
            raise InputError(f"rollout needs noise {list(needed)}, not {list(draws.shape)}")
        origin = None
        if np.float64 in (now.dtype, plan.dtype) and not is_tracing():
            origin, model = model.centred()
        if origin is not None:
            now, plan = np.asarray(now) - origin.state, np.asarray(plan) - origin.action
        inputs = _float32(now), _float32(plan), draws
        states = run_batched(_predict, model, seed, inputs, (steps, state_size))
        return states if origin is None else np.asarray(states) + origin.state

    def sample(
        self,
        state: ArrayLike,
        actions: ArrayLike,
        samples: int = 8,
        *,
        noise: ArrayLike | None = None,
        seed: int = 0,
        num_steps: int | None = None,
        environment: str | None = None,
    ) -> Samples:
        """`samples` rollouts from each start. The other arguments and errors are `rollout`'s."""
        if samples < 1:
            raise InputError(f"samples must be at least 1, not {samples}")
        parts = (x if isinstance(x, jax.Array) else np.atleast_1d(x) for x in (state, actions))
        state, actions = (part.repeat(samples, axis=0) for part in parts)
        states = self.rollout(state, actions, noise, seed, num_steps, environment)
        return Samples.of(states.reshape(len(states) // samples, samples, *states.shape[1:]))


class NormalizedModel(WorldModel):
    """For a family that meets raw values only through two normaliser fields of these names."""

    state_normalizer: Normalizer
    action_normalizer: Normalizer

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.state_normalizer.scale), len(self.action_normalizer.scale)

    @property
    def resting_actions(self) -> Array:
        """The middle of their range, which does not depend on their unit or origin."""
        return self.action_normalizer.offset + super().resting_actions

    def centred(self) -> tuple[Origin | None, Self]:
        return self._centred or (None, self)

    @cached_property
    def _centred(self) -> tuple[Origin, Self] | None:
        names = "state_normalizer", "action_normalizer"
        both: list[Normalizer] = [jax.device_get(getattr(self, name)) for name in names]
        if not any((np.abs(offset) > FAR * scale).any() for offset, scale in both):
            return None
        at_zero: Json = {
            name: Normalizer(np.zeros_like(offset), scale)
            for name, (offset, scale) in zip(names, both, strict=True)
        }
        origin = Origin(*(offset.astype(np.float64) for offset, _ in both))
        return origin, dataclasses.replace(self, **at_zero)


def _predict(
    model: WorldModel, seed: int, windows: Array, inputs: tuple[Array, Array, "Array | None"]
) -> jax.Array:
    state, actions, noise = inputs
    if noise is None:
        steps = actions.shape[1] - (state.shape[1] - 1 if state.ndim == 3 else 0)
        noise = window_noise(seed, windows, steps, model.noise_shape)
    return model.predict(state, actions, noise)


def _float32(values: ArrayLike) -> Array:
    if isinstance(values, jax.Array):
        return values if values.dtype == jnp.float32 else values.astype(jnp.float32)
    return np.asarray(values, np.float32)


Class = TypeVar("Class", bound=type)


def model_family(cls: Class) -> Class:
    """Register a dataclass as a pytree. Fields with `metadata={"static": True}` are not leaves."""
    fields = [field for field in dataclasses.fields(cls) if field.name != "metadata"]
    static = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in static]
    jax.tree_util.register_dataclass(cls, leaves, static, drop_fields=["metadata"])
    return cls
