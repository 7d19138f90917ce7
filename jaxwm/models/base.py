"""What evaluation and planning may ask of a model."""

import abc
import dataclasses
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwm.backend.batching import predicted_steps, run_rollout
from jaxwm.errors import InputError
from jaxwm.models.layers import is_hidden
from jaxwm.models.rollout import scan_steps

Carry = Any  # an opaque pytree; the batch comes first in every leaf, so that a beam can gather it


class Prediction(NamedTuple):
    state: jax.Array  # [B, S] for a step and [B, T, S] for a rollout, in the data's own units
    uncertainty: Any = None  # [B] or [B, T] in the units of NMSE, from a model that has one


class Samples(NamedTuple):
    states: jax.Array  # [B, K, T, S]
    mean: jax.Array  # [B, T, S]
    spread: jax.Array  # [B, T, S] their standard deviation

    @classmethod
    def of(cls, states: jax.Array) -> "Samples":
        return cls(states, states.mean(axis=1), states.std(axis=1))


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

    @property
    def environment_names(self) -> tuple[str, ...]:
        """The environments that the model tells apart by name."""
        return ()

    def for_environment(self, name: str | None, state_size: int) -> Self:
        """This model set to one of its environments: the named one, or the one of that width."""
        return self

    def for_data(self, name: str, state_size: int) -> Self:
        """Likewise, for data whose name the model need not know."""
        return self.for_environment(name if name in self.environment_names else None, state_size)

    def for_sampling(self, **settings: Any) -> Self:
        """This model with other `passes`, `schedule` or `stabilization`, if it denoises."""
        return self

    def with_bfloat16(self) -> Self:
        """This model with its hidden layers' products in bfloat16: faster, and less exact."""

        def cast(path: tuple[Any, ...], leaf: Any) -> Any:
            *_, layer, name = ("", *(str(getattr(key, "key", "")) for key in path))
            return (
                leaf.astype(jnp.bfloat16) if name == "kernel" and self._is_hidden(layer) else leaf
            )

        return jax.tree.map_with_path(cast, self)

    def _is_hidden(self, layer: str) -> bool:
        return is_hidden(layer)

    def predict(self, state: jax.Array, actions: jax.Array, noise: jax.Array) -> jax.Array:
        """The traceable core of `rollout`, for its `state` and `actions`, and noise [B, T, ...]."""
        context = state[:, None] if state.ndim == 2 else state
        between, ahead = jnp.split(actions, [context.shape[1] - 1], axis=1)
        return self.unroll(self.start(context, between), ahead, noise).state

    def rollout(
        self,
        state: ArrayLike,
        actions: ArrayLike,
        noise: ArrayLike | None = None,
        seed: int = 0,
        num_steps: int | None = None,
        environment: str | None = None,
    ) -> jax.Array:
        """Raw state [B, S] and raw actions [B, T, A] -> the raw states that follow, [B, T, S].

        For a longer context, give states [B, C, S], and actions [B, C - 1 + T, A] that begin
        with those between them. `noise` is standard normal, [B, T, *noise_shape]; without it,
        `seed` draws it. `num_steps` is the denoising passes, 20 unless `for_sampling` set
        others. A deterministic model ignores all three.
        """
        now, plan = _float32(state), _float32(actions)
        model = self.for_environment(environment, now.shape[-1] if now.ndim else 0)
        if num_steps is not None:
            model = model.for_sampling(passes=num_steps)
        state_size, action_size = model.sizes
        context = now.shape[1] if now.ndim == 3 else 1
        if (
            (now.ndim, plan.ndim) not in ((2, 3), (3, 3))
            or (len(now), now.shape[-1], plan.shape[2]) != (len(plan), state_size, action_size)
            or not 1 <= context <= plan.shape[1] + 1
        ):
            raise InputError(
                f"rollout needs a state [B, {state_size}] and actions [B, T, {action_size}], "
                f"not {list(now.shape)} and {list(plan.shape)}"
            )
        draws = None if noise is None or 0 in model.noise_shape else _float32(noise)
        needed = (len(plan), predicted_steps(now, plan), *model.noise_shape)
        if draws is not None and draws.shape != needed:
            raise InputError(f"rollout needs noise {list(needed)}, not {list(draws.shape)}")
        return run_rollout(model, now, plan, draws, seed)

    def sample(
        self, state: ArrayLike, actions: ArrayLike, samples: int = 8, **options: Any
    ) -> Samples:
        """Several rollouts from each start. `options` are those of `rollout`."""
        if samples < 1:
            raise InputError(f"samples must be at least 1, not {samples}")
        state, actions = (
            np.repeat(np.atleast_1d(part), samples, axis=0) for part in (state, actions)
        )
        states = self.rollout(state, actions, **options)
        return Samples.of(states.reshape(len(states) // samples, samples, *states.shape[1:]))


def _float32(values: Any) -> Any:
    is_jax = isinstance(values, jax.Array)
    return values.astype(jnp.float32) if is_jax else np.asarray(values, np.float32)


Family = TypeVar("Family", bound=type)


def model_family(cls: Family) -> Family:
    """Register a dataclass as a pytree. Fields with `metadata={"static": True}` are not leaves."""
    fields = [field for field in dataclasses.fields(cls) if field.name != "metadata"]
    static = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in static]
    jax.tree_util.register_dataclass(cls, leaves, static, drop_fields=["metadata"])
    return cls
