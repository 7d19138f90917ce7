"""Train the MLP."""

import jax

from jaxwm.errors import InputError
from jaxwm.families.mlp.folding import fold, renormalize, unfold
from jaxwm.families.mlp.loss import window_loss
from jaxwm.families.mlp.model import MlpModel
from jaxwm.models.base import WorldModel
from jaxwm.models.network import MlpSizes, Params, init_params
from jaxwm.training.corpus import Corpus, Rows
from jaxwm.training.learner import Learner
from jaxwm.training.recipes import Phase, Recipe

_CACHED_ROWS = 800  # their activations fit a core's L2 cache


def mlp_learner(corpus: Corpus, recipe: Recipe, seed: int, init: WorldModel | None) -> Learner:
    if len(corpus.datasets) > 1:
        raise InputError("an MLP learns one task; for several, choose the diffusion model")
    data = corpus.rows(recipe)
    params = first_params(corpus, data, recipe, seed, init)

    def to_model(params: Params) -> MlpModel:
        folded = jax.device_get(jax.jit(fold)(params, data.conditioning))
        return MlpModel(folded, *corpus.normalizers)

    def cpu_chunk(phase: Phase) -> int:
        # An unrolled step multiplies one row per window, and much fewer than 64 waste the product.
        return max(64 if phase.unrolled else 1, _CACHED_ROWS // phase.horizon)

    return Learner(params, data, lambda phase: window_loss(recipe, phase), to_model, cpu_chunk)


def first_params(
    corpus: Corpus, data: Rows, recipe: Recipe, seed: int, init: WorldModel | None
) -> Params:
    schema = corpus.environments.canonical
    if init is None:
        features = len(data.conditioning.shift) if data.conditioning else sum(schema.sizes)
        assert isinstance(recipe.network, MlpSizes)
        return init_params(seed, features, schema.sizes[0], recipe.network.hidden)
    if not isinstance(init, MlpModel):
        raise InputError("only an MLP can be fine-tuned as an MLP")
    schema.check(init.sizes, "the model to fine-tune")
    return unfold(renormalize(init, *corpus.normalizers), data.conditioning)
