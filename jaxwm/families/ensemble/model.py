"""Several MLPs that were trained side by side. Where they disagree, none is to be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwm.arrays import namespace
from jaxwm.data.normalizer import Normalizer
from jaxwm.errors import InputError
from jaxwm.families.mlp.model import MlpModel, advance
from jaxwm.models.base import Carry, NormalizedModel, Prediction, Samples, WorldModel, model_family
from jaxwm.models.network import Params, hidden_layers, layers_of


@model_family
@dataclass(frozen=True, eq=False)
class Ensemble(NormalizedModel):
    """Each member follows its own path, and the prediction is their mean.

    The carry is their normalised states, [B, K, S]. A prediction's `uncertainty` is their
    variance, averaged over the columns, which is in the units of NMSE.
    """

    params: Params  # every leaf has a first axis of K members
    state_normalizer: Normalizer
    action_normalizer: Normalizer

    @classmethod
    def of(cls, members: Sequence[WorldModel]) -> Self:
        """Join MLPs that were trained on the same data, such as exported members.

        Raises:
            InputError: unless there are two or more, with the same widths and normalisers.
        """
        mlps = [member for member in members if isinstance(member, MlpModel)]
        if len(mlps) < max(2, len(members)):
            raise InputError("an ensemble needs two or more members, all of them MLPs")
        shapes = [jax.tree.map(np.shape, mlp.params) for mlp in mlps]
        scales = [np.concatenate([*mlp.state_normalizer, *mlp.action_normalizer]) for mlp in mlps]
        if shapes.count(shapes[0]) < len(mlps) or (np.array(scales) != scales[0]).any():
            raise InputError("an ensemble's members need the same widths and normalisers")
        params = jax.tree.map(lambda *leaves: np.stack(leaves), *(mlp.params for mlp in mlps))
        first = mlps[0]
        return cls(params, first.state_normalizer, first.action_normalizer)

    @property
    def members(self) -> list[MlpModel]:
        """Each as a model of its own, with this one's provenance but not its scores."""
        metadata = {key: self.metadata[key] for key in self.metadata if key != "model_config"}
        blank = MlpModel({}, self.state_normalizer, self.action_normalizer)
        return [
            replace(
                blank,
                params=jax.tree.map(lambda leaf, index=index: leaf[index], self.params),
                metadata=metadata | {"metrics": {}},
            )
            for index in range(self._count)
        ]

    def start(self, states: jax.Array, actions: jax.Array) -> Carry:
        return self.state_normalizer.normalize(states[:, -1:]).repeat(self._count, axis=1)

    def step(self, carry: Carry, action: jax.Array, noise: jax.Array) -> tuple[Carry, Prediction]:
        action = self.action_normalizer.normalize(action)
        carry = jax.vmap(advance, (0, 1, None), 1)(self.params, carry, action)
        state = self.state_normalizer.denormalize(carry.mean(axis=1))
        return carry, Prediction(state, jnp.var(carry, axis=1).mean(axis=1))

    def sample(
        self, state: ArrayLike, actions: ArrayLike, samples: int = 8, **options: Any
    ) -> Samples:
        """One rollout per member, however many `samples` are asked for."""
        paths = [member.rollout(state, actions, **options) for member in self.members]
        return Samples.of(namespace(*paths).stack(paths, axis=1))

    def _is_hidden(self, layer: str) -> bool:
        return layer in hidden_layers(self.params)

    @property
    def _count(self) -> int:
        return len(layers_of(self.params)[0]["bias"])
