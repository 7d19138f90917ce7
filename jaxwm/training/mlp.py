"""Train the MLP, alone or as an ensemble."""

from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.errors import InputError
from jaxwm.models.base import WorldModel
from jaxwm.models.ensemble import Ensemble
from jaxwm.models.mlp import MlpModel, Params, init_params
from jaxwm.training.batches import Draws
from jaxwm.training.corpus import Corpus, Rows
from jaxwm.training.folding import fold, renormalize, unfold
from jaxwm.training.learner import Learner
from jaxwm.training.losses import window_loss
from jaxwm.training.recipes import Phase, Recipe
from jaxwm.training.update import Loss

MAX_MEMBERS = 64
_CACHED_ROWS = 800  # their activations fit a core's L2 cache


def mlp_learner(corpus: Corpus, recipe: Recipe, seed: int, init: WorldModel | None) -> Learner:
    if len(corpus.datasets) > 1:
        raise InputError("an MLP learns one task; for several, choose the diffusion model")
    data = corpus.rows(recipe)
    params = _first_params(corpus, data, recipe, seed, init)

    def to_model(params: Params) -> MlpModel:
        folded = jax.device_get(jax.jit(fold)(params, data.conditioning))
        return MlpModel(folded, *corpus.normalizers)

    def cpu_chunk(phase: Phase) -> int:
        # An unrolled step multiplies one row per window, and much fewer than 64 waste the product.
        return max(64 if phase.unrolled else 1, _CACHED_ROWS // phase.horizon)

    return Learner(params, data, lambda phase: window_loss(recipe, phase), to_model, cpu_chunk)


def ensemble_learner(corpus: Corpus, recipe: Recipe, seed: int, init: WorldModel | None) -> Learner:
    """`recipe.members` MLPs in one vectorised run, each with its own first weights and batches."""
    count = recipe.members
    if not 2 <= count <= MAX_MEMBERS:
        raise InputError(f"an ensemble has 2 to {MAX_MEMBERS} members, not {count}")
    if init is not None and not (isinstance(init, Ensemble) and len(init.members) == count):
        raise InputError(f"only an ensemble of {count} members can be fine-tuned as one")
    starts = [None] * count if init is None else init.members
    one = mlp_learner(corpus, recipe, seed, starts[0])
    each = [
        _first_params(corpus, one.data, recipe, seed * MAX_MEMBERS + index, start)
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


def _first_params(
    corpus: Corpus, data: Rows, recipe: Recipe, seed: int, init: WorldModel | None
) -> Params:
    schema = corpus.environments.canonical
    if init is None:
        features = len(data.conditioning.shift) if data.conditioning else sum(schema.sizes)
        return init_params(seed, features, schema.sizes[0], recipe.hidden)
    if not isinstance(init, MlpModel):
        raise InputError("only an MLP can be fine-tuned as an MLP")
    schema.check(init.sizes, "the model to fine-tune")
    return unfold(renormalize(init, *corpus.normalizers), data.conditioning)
