"""The latent model without its networks. It is the baseline on a user's data."""

import base64
import functools
from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxwm.arrays import Json
from jaxwm.data.dataset import Dataset
from jaxwm.errors import InputError
from jaxwm.families import latent
from jaxwm.families.latent.learner import changing, fine_tuner, surveyed
from jaxwm.families.latent.model import LatentModel
from jaxwm.models.base import WorldModel, model_family
from jaxwm.models.storage import arrays_of, rebuild, settings_of
from jaxwm.progress import Progress
from jaxwm.runs.train import best_of
from jaxwm.training.corpus import Corpus
from jaxwm.training.families import Family
from jaxwm.training.learner import Learner
from jaxwm.training.model_job import model_job
from jaxwm.training.recipes import Phase, Recipe

_SLACK = 1.03  # a simpler model is preferred while its error is within this of the best


@model_family
@dataclass(frozen=True, eq=False)
class LinearModel(LatentModel):
    """Linear in the columns that it reads, and in the sines and products of those that turn."""


@dataclass(frozen=True)
class LinearSizes:
    """`unread` is as in `LatentSizes`. Its history and its order are chosen on free runs."""

    unread: tuple[int, ...] | None = None


def linear_learner(corpus: Corpus, recipe: Recipe, seed: int, init: WorldModel | None) -> Learner:
    """Least squares gives the start, and training on free runs then polishes it."""
    assert isinstance(recipe.network, LinearSizes)
    if init is not None:
        return fine_tuner(corpus, recipe, init, LinearModel, 0)
    found = surveyed(corpus, recipe.network.unread)
    log, fit = found.log, found.simplest(_SLACK)
    params = jax.tree.map(lambda leaf: leaf[None].astype(np.float32), fit.params)
    model = LinearModel(params, log.chart, *log.normalizers, log.layout, fit.context)
    return changing(corpus, recipe, model, 0)


@functools.lru_cache(maxsize=2)
def fit_linear(dataset: Dataset, history: int | None = None) -> WorldModel:
    """The baseline of a dataset, from at most `history` observed rows. It takes seconds."""
    job = model_job([dataset], POLISH, FAMILY, history=history)
    model: WorldModel = best_of(job, {}, {}, None, lambda model, path: None, Progress())
    return model


def baseline_record(model: WorldModel) -> Json:
    """A linear model as plain values, for the `trajectory_metadata` of another's export."""
    arrays = {
        name: [list(array.shape), base64.b64encode(np.asarray(array, "<f4").tobytes()).decode()]
        for name, array in arrays_of(model).items()
    }
    return {"baseline": {"settings": settings_of(model), "arrays": arrays}}


def baseline_of(model: WorldModel) -> WorldModel | None:
    """The linear model that was fitted to `model`'s training data, if its export holds one.

    Raises:
        InputError: if it holds a damaged one.
    """
    if isinstance(model, LinearModel):
        return model
    record = model.metadata.get("trajectory_metadata")
    if (
        not isinstance(record, dict)
        or record.get("producer") != "jaxwm"
        or "baseline" not in record
    ):
        return None
    try:
        arrays = {
            name: np.frombuffer(base64.b64decode(text), "<f4").reshape(shape)
            for name, (shape, text) in record["baseline"]["arrays"].items()
        }
        return rebuild(LinearModel, record["baseline"]["settings"], arrays)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError("the linear baseline in the model's export is damaged") from None


POLISH = replace(latent.ROLLOUT, phases=(Phase(100, 16, 1e-2, updates=600),), weight_decay=0.0)
_EXPORT = replace(latent.EXPORT, label="jaxwm.linear.export.v1", model=LinearModel)
_RECIPES = {"rollout": POLISH, "quick": replace(POLISH, name="quick")}
FAMILY = Family(LinearModel, linear_learner, LinearSizes(), _RECIPES, (_EXPORT,))
