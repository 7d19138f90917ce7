"""Train several MLPs side by side."""

from dataclasses import dataclass
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.errors import InputError
from jaxwm.families.ensemble.model import Ensemble
from jaxwm.families.mlp.learner import first_params, mlp_learner
from jaxwm.models.base import WorldModel
from jaxwm.models.network import MlpSizes, Params
from jaxwm.training.batches import Draws
from jaxwm.training.corpus import Corpus, Rows
from jaxwm.training.learner import Learner
from jaxwm.training.recipes import Phase, Recipe
from jaxwm.training.update import Loss

MAX_MEMBERS = 64


@dataclass(frozen=True)
class EnsembleSizes(MlpSizes):
    """The number of MLPs, from 2 to 64, and the widths of each."""

    members: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.members not in range(2, MAX_MEMBERS + 1):
            raise InputError(f"an ensemble has 2 to {MAX_MEMBERS} members, not {self.members}")


def ensemble_learner(corpus: Corpus, recipe: Recipe, seed: int, init: WorldModel | None) -> Learner:
    """All members in one vectorised run, each with its own first weights and batches."""
    assert isinstance(recipe.network, EnsembleSizes)
    count = recipe.network.members
    if init is not None and not (isinstance(init, Ensemble) and len(init.members) == count):
        raise InputError(f"only an ensemble of {count} members can be fine-tuned as one")
    starts = [None] * count if init is None else init.members
    one = mlp_learner(corpus, recipe, seed, starts[0])
    each = [
        first_params(corpus, one.data, recipe, seed * MAX_MEMBERS + index, start)
        for index, start in enumerate(starts)
    ]

    def loss(phase: Phase) -> Loss:
        def summed(params: Params, data: Rows, draws: Draws) -> jax.Array:
            # One member after another: a CPU's fast products take no batch of kernels.
            members_first = jax.tree.map(jnp.transpose, draws)
            member_loss = one.loss(phase)
            losses = jax.lax.map(lambda x: member_loss(x[0], data, x[1]), (params, members_first))
            return losses.sum(axis=0)

        return summed

    def to_model(params: Params) -> Ensemble:
        members = (jax.tree.map(itemgetter(index), params) for index in range(count))
        return Ensemble.of([one.to_model(member) for member in members])

    params = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    return Learner(params, one.data, loss, to_model, one.cpu_chunk, members=count)
