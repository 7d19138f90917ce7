"""The model families that can be trained, by name."""

from collections.abc import Callable
from typing import NamedTuple

from jaxwm.errors import InputError
from jaxwm.models.base import WorldModel
from jaxwm.models.diffusion.model import DiffusionModel
from jaxwm.models.ensemble import Ensemble
from jaxwm.models.mlp import MlpModel
from jaxwm.models.objects import ObjectModel
from jaxwm.training.corpus import Corpus
from jaxwm.training.diffusion import diffusion_learner
from jaxwm.training.learner import Learner
from jaxwm.training.mlp import ensemble_learner, mlp_learner
from jaxwm.training.objects import objects_learner
from jaxwm.training.recipes import Recipe


class Family(NamedTuple):
    model: type[WorldModel]
    learner: Callable[[Corpus, Recipe, int, WorldModel | None], Learner]  # with a seed, and `init`


FAMILIES = {
    "mlp": Family(MlpModel, mlp_learner),
    "ensemble": Family(Ensemble, ensemble_learner),
    "diffusion": Family(DiffusionModel, diffusion_learner),
    "objects": Family(ObjectModel, objects_learner),
}


def family_named(name: str) -> Family:
    if name not in FAMILIES:
        raise InputError(f"unknown model {name!r}; choose from {', '.join(FAMILIES)}")
    return FAMILIES[name]
