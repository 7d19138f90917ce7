"""World models on JAX: learn `(state, action) -> next state`, and measure how far it holds.

Each name is imported when first used, so the torch side of `bridge` works without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxwm.assessing import evaluate
    from jaxwm.auto.train import train
    from jaxwm.data.schema import Angle, Field, Geometry, Offset, Schema
    from jaxwm.errors import InputError
    from jaxwm.families.ensemble.model import Ensemble
    from jaxwm.gym_env import WorldModelEnv
    from jaxwm.loading import load_arrays, load_files, load_log, load_task
    from jaxwm.models.base import WorldModel
    from jaxwm.models.provenance import schema_of
    from jaxwm.planning.events.planner import EventPlanner, EventRecipe
    from jaxwm.planning.events.search import EventSearch
    from jaxwm.planning.sampling import Cem, Mppi
    from jaxwm.predicting import predict
    from jaxwm.training.families import recipe_for

__all__ = [
    "Angle",
    "Cem",
    "Ensemble",
    "EventPlanner",
    "EventRecipe",
    "EventSearch",
    "Field",
    "Geometry",
    "InputError",
    "Mppi",
    "Offset",
    "Schema",
    "WorldModel",
    "WorldModelEnv",
    "evaluate",
    "load_arrays",
    "load_files",
    "load_log",
    "load_task",
    "predict",
    "recipe_for",
    "schema_of",
    "train",
]
_MODULES = {
    "loading": ("load_arrays", "load_files", "load_log", "load_task"),
    "data.schema": ("Angle", "Field", "Geometry", "Offset", "Schema"),
    "auto.train": ("train",),
    "training.families": ("recipe_for",),
    "assessing": ("evaluate",),
    "predicting": ("predict",),
    "models.provenance": ("schema_of",),
    "planning.sampling": ("Cem", "Mppi"),
    "planning.events.planner": ("EventPlanner", "EventRecipe"),
    "planning.events.search": ("EventSearch",),
    "models.base": ("WorldModel",),
    "families.ensemble.model": ("Ensemble",),
    "gym_env": ("WorldModelEnv",),
    "errors": ("InputError",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"jaxwm.{module}"), name)
    raise AttributeError(f"module 'jaxwm' has no attribute {name!r}")
