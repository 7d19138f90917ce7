"""The model families that can be trained, by name."""

from collections.abc import Callable
from typing import NamedTuple

from jaxwm.errors import InputError
from jaxwm.families.diffusion.learner import diffusion_learner
from jaxwm.families.diffusion.model import DiffusionModel
from jaxwm.families.ensemble.learner import ensemble_learner
from jaxwm.families.ensemble.model import Ensemble
from jaxwm.families.mlp.learner import mlp_learner
from jaxwm.families.mlp.model import MlpModel
from jaxwm.families.objects.learner import objects_learner
from jaxwm.families.objects.model import ObjectModel
from jaxwm.models.base import WorldModel
from jaxwm.training.corpus import Corpus
from jaxwm.training.learner import Learner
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
