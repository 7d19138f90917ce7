"""What evaluation and planning may ask of a model."""

import abc
import dataclasses
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwm.errors import InputError
from jaxwm.rollout import scan_steps, window_noise

Carry = Any  # an opaque pytree; the batch comes first in every leaf, so that a beam can gather it


class Prediction(NamedTuple):
    state: jax.Array  # [B, S] for a step and [B, T, S] for a rollout, in the data's own units
    extras: Any = None  # a pytree with the same leading axes, such as an ensemble's disagreement


@dataclasses.dataclass(frozen=True, eq=False)
class WorldModel(abc.ABC):
    """A pytree of parameters with pure methods. Pass it to `jit` as an argument."""

    # An export's other entries. They are no part of the pytree, so they never cause a retrace.
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict, kw_only=True, repr=False)

    @property
    @abc.abstractmethod
    def sizes(self) -> tuple[int, int]:
        """Width of a state and of an action."""

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """Standard normal numbers that one step of one window uses."""
        return (0,)

    @abc.abstractmethod
    def start(self, states: jax.Array, actions: jax.Array) -> Carry:
        """Begin from observed states [B, C, S] and the actions between them [B, C - 1, A]."""

    @abc.abstractmethod
    def step(self, carry: Carry, action: jax.Array, noise: jax.Array) -> tuple[Carry, Prediction]:
        """Advance by one action [B, A], with noise [B, *noise_shape]."""

    def unroll(self, carry: Carry, actions: jax.Array, noise: jax.Array) -> Prediction:
        """Advance by actions [B, T, A]. A family that predicts many steps at once overrides it."""
        return scan_steps(self.step, carry, actions, noise)[1]

    def for_sampling(self, num_steps: int, environment: str | None) -> Self:
        """This model with its denoising passes and environment chosen, if it has any."""
        return self

    def predict(self, state: jax.Array, actions: jax.Array, noise: jax.Array) -> jax.Array:
        """The traceable core of `rollout`: [B, S], [B, T, A], [B, T, ...] -> [B, T, S]."""
        return self.unroll(self.start(state[:, None], actions[:, :0]), actions, noise).state

    def rollout(
        self,
        state: ArrayLike,
        actions: ArrayLike,
        noise: ArrayLike | None = None,
        seed: int = 0,
        num_steps: int = 20,
        environment: str | None = None,
    ) -> jax.Array:
        """Raw state [B, S] and raw actions [B, T, A] -> the raw states that follow, [B, T, S].

        A deterministic model ignores the other arguments.
        """
        model = self.for_sampling(num_steps, environment)
        now, plan = _float32(state), _float32(actions)
        state_size, action_size = model.sizes
        if plan.ndim != 3 or (now.shape, plan.shape[2]) != ((len(plan), state_size), action_size):
            raise InputError(
                f"rollout needs a state [B, {state_size}] and actions [B, T, {action_size}], "
                f"not {list(now.shape)} and {list(plan.shape)}"
            )
        ignored = noise is None or 0 in model.noise_shape
        return _rollout(model, now, plan, None if ignored else _float32(noise), seed)


def _float32(values: Any) -> Any:
    is_jax = isinstance(values, jax.Array)
    return values.astype(jnp.float32) if is_jax else np.asarray(values, np.float32)


@jax.jit
def _rollout(
    model: WorldModel, state: jax.Array, actions: jax.Array, noise: jax.Array | None, seed: int
) -> jax.Array:
    if noise is None:
        noise = window_noise(seed, jnp.arange(len(state)), actions.shape[1], model.noise_shape)
    return model.predict(state, actions, noise)


Family = TypeVar("Family", bound=type[WorldModel])


def model_family(cls: Family) -> Family:
    """Register a dataclass as a pytree. Fields with `metadata={"static": True}` are not leaves."""
    fields = [field for field in dataclasses.fields(cls) if field.name != "metadata"]
    static = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in static]
    jax.tree_util.register_dataclass(cls, leaves, static, drop_fields=["metadata"])
    return cls
