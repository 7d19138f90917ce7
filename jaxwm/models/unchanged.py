"""The baseline that every model has to beat: nothing changes."""

from dataclasses import dataclass, field

import jax

from jaxwm.models.base import Carry, Prediction, WorldModel, model_family


@model_family
@dataclass(frozen=True, eq=False)
class Unchanged(WorldModel):
    widths: tuple[int, int] = field(metadata={"static": True})

    @property
    def sizes(self) -> tuple[int, int]:
        return self.widths

    def start(self, states: jax.Array, actions: jax.Array) -> Carry:
        return states[:, -1]

    def step(self, carry: Carry, action: jax.Array, noise: jax.Array) -> tuple[Carry, Prediction]:
        return carry, Prediction(carry)

    def unroll(self, carry: Carry, actions: jax.Array, noise: jax.Array) -> Prediction:
        return Prediction(carry[:, None].repeat(actions.shape[1], axis=1))
