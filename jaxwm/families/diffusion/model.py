"""The Diffusion Forcing transformer behind the common model interface."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.data.canonical import Environments
from jaxwm.data.conditioning import Conditioning
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.families.diffusion.network import Architecture, Cache
from jaxwm.families.diffusion.sampling import Sampling, sample_together, sample_token
from jaxwm.families.diffusion.tokens import Params, Past, Tokens
from jaxwm.models.base import Carry, NormalizedModel, Origin, Prediction, model_family


@model_family
@dataclass(frozen=True, eq=False)
class DiffusionModel(NormalizedModel):
    """The carry is the newest token and the key/value cache. All arrays are canonical."""

    params: Params
    state_normalizer: Normalizer
    action_normalizer: Normalizer
    conditioning: Conditioning
    architecture: Architecture = field(metadata={"static": True})
    environments: Environments = field(metadata={"static": True})
    environment: str | None = field(default=None, metadata={"static": True})  # the one in use
    sampling: Sampling = field(default=Sampling(), metadata={"static": True})

    @property
    def sizes(self) -> tuple[int, int]:
        return self.environments.schemas[self._index].sizes

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return (self.sizes[0],)

    @property
    def environment_names(self) -> tuple[str, ...]:
        return self.environments.names

    def for_environment(self, name: str | None, state_size: int) -> Self:
        if name is None and self.environment is not None and self.sizes[0] == state_size:
            return self
        index = self.environments.choose(name, state_size)
        return replace(self, environment=self.environments.names[index])

    def for_sampling(self, **settings: Any) -> Self:
        """With other `passes`, `schedule` or `stabilization`; see `Sampling`."""
        return replace(self, sampling=replace(self.sampling, **settings))

    def for_data(self, name: str, schema: Schema) -> Self:
        known = name if name in self.environments.names else None
        return self.for_environment(known, schema.sizes[0])

    def for_mean(self) -> Self:
        return self.for_sampling(passes=1)

    def for_rollout(self, state_size: int, num_steps: int | None, environment: str | None) -> Self:
        model = self.for_environment(environment, state_size)
        return model if num_steps is None else model.for_sampling(passes=num_steps)

    def centred(self) -> tuple[Origin | None, Self]:
        origin, model = super().centred()
        columns = self.environments.columns(self._index)
        return origin and origin._replace(state=origin.state[columns]), model

    def start(self, states: jax.Array, actions: jax.Array) -> Carry:
        shape, (batch, count, _) = self.architecture, states.shape
        states = self.state_normalizer.normalize(self._widen(states))
        clean, cache = jnp.zeros((batch, count, 1), jnp.float32), Cache.empty(shape, batch)
        if count > 1:
            actions = self.action_normalizer.normalize(actions)
            _, cache = self._tokens.priors(states[:, :-1], clean[:, 1:], actions, cache)
        return Past(states[:, -1], clean[:, 0], cache)

    def step(self, carry: Carry, action: jax.Array, noise: jax.Array) -> tuple[Carry, Prediction]:
        action = self.action_normalizer.normalize(action)
        carry = sample_token(self._tokens, self.sampling, carry, action, self._widen(noise))
        return carry, self._prediction(carry.state)

    def unroll(self, carry: Carry, actions: jax.Array, noise: jax.Array) -> Prediction:
        # For one token the schedules agree, and this one is far cheaper.
        if self.sampling.schedule == "autoregressive" or actions.shape[1] <= 1:
            return super().unroll(carry, actions, noise)
        actions, noise = self.action_normalizer.normalize(actions), self._widen(noise)
        return self._prediction(sample_together(self._tokens, self.sampling, carry, actions, noise))

    @property
    def _index(self) -> int:
        return self.environments.names.index(self.environment) if self.environment else 0

    @property
    def _tokens(self) -> Tokens:
        which = np.eye(len(self.environments.names), dtype=np.float32)[self._index]
        mask = self.environments.masks[self._index]
        return Tokens(self.architecture, self.params, self.conditioning, mask, which)

    def _widen(self, values: jax.Array) -> jax.Array:
        """[..., S] -> [..., canonical S]. What the absent columns hold is never read."""
        columns = self.environments.columns(self._index)
        sources = np.zeros(self.environments.masks.shape[1], np.int32)
        sources[columns] = np.arange(len(columns))
        return _take(values, sources)

    def _prediction(self, states: jax.Array) -> Prediction:
        raw = self.state_normalizer.denormalize(states)
        return Prediction(_take(raw, self.environments.columns(self._index)))


def _take(values: jax.Array, columns: np.ndarray) -> jax.Array:
    leading = (columns == np.arange(len(columns))).all()  # a slice costs less than a gather
    return values[..., : len(columns)] if leading else values[..., columns]
