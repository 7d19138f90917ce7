"""A learned action proposal: flow matching from noise to a chunk of actions, given features."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from jaxwm.models.base import model_family
from jaxwm.models.network import Params, apply_network
from jaxwm.models.storage import ExportFormat

FLOW_STEPS = 4


def velocity(params: Params, features: jax.Array, point: jax.Array, time: jax.Array) -> jax.Array:
    """Features [B, F], a point [B, K * A] and its time [B, 1] -> the flow there, [B, K * A]."""
    inputs = jnp.concatenate([features, point, 4 * time - 2], axis=-1)
    return apply_network(params, inputs) - point


@model_family
@dataclass(frozen=True, eq=False)
class Proposal:
    params: Params
    action_scale: Any  # [A]; the flow ends at the actions divided by it
    chunk: int = field(metadata={"static": True})  # K, the actions proposed at once
    metadata: dict[str, Any] = field(default_factory=dict, kw_only=True, repr=False)

    @property
    def noise_size(self) -> int:
        return self.chunk * len(self.action_scale)

    def actions(self, features: jax.Array, noise: jax.Array) -> jax.Array:
        """[B, F] and normal noise [B, K * A] -> [B, K, A]. Less noise gives more usual actions."""

        def flow(point: jax.Array, time: jax.Array) -> tuple[jax.Array, None]:
            times = jnp.full((len(point), 1), time)
            return point + velocity(self.params, features, point, times) / FLOW_STEPS, None

        point, _ = jax.lax.scan(flow, noise, jnp.arange(FLOW_STEPS, dtype=jnp.float32) / FLOW_STEPS)
        return point.reshape(len(point), self.chunk, -1) * self.action_scale


EXPORT = ExportFormat("jaxwm.proposal.export.v1", Proposal)
