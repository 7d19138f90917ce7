"""What a model family is, and the table of them. Reading the table's names imports no JAX."""

from __future__ import annotations

import importlib
from collections import UserDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from jaxwm.errors import InputError
from jaxwm.training.recipes import RECIPES, Recipe

if TYPE_CHECKING:
    from jaxwm.models.base import WorldModel
    from jaxwm.models.storage import ExportFormat
    from jaxwm.training.corpus import Corpus
    from jaxwm.training.learner import Learner


@dataclass(frozen=True)
class Family:
    """All that the commands, the bridge and the contract tests know about a kind of model.

    Args:
        model: its class.
        learner: from the training data, the recipe, a seed and a model to fine-tune, to the first
            parameters and the loss.
        network: its default sizes, a frozen dataclass. A recipe's own `network` replaces it.
        recipes: those that differ from the common ones, by name.
        exports: its file formats. A model is written in the first that fits it.
    """

    model: type[WorldModel]
    learner: Callable[[Corpus, Recipe, int, WorldModel | None], Learner]
    network: object = None
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    exports: tuple[ExportFormat[Any], ...] = ()

    def completed(self, recipe: Recipe) -> Recipe:
        """`recipe` with its network's sizes filled in, or an `InputError` if they are not ours."""
        if recipe.network is None:
            return replace(recipe, network=self.network)
        if type(recipe.network) is not type(self.network):
            given, needed = (type(each).__name__ for each in (recipe.network, self.network))
            raise InputError(f"a {self.model.__name__} needs its sizes as {needed}, not {given}")
        return recipe


class _Table(UserDict[str, Any]):
    """An entry is a `Family`, or the name of a module that holds one as `FAMILY`."""

    def __getitem__(self, name: str) -> Family:
        entry = self.data[name]
        family: Family = importlib.import_module(entry).FAMILY if isinstance(entry, str) else entry
        return family


FAMILIES = _Table(
    mlp="jaxwm.families.mlp",
    ensemble="jaxwm.families.ensemble",
    diffusion="jaxwm.families.diffusion",
    objects="jaxwm.families.objects",
    latent="jaxwm.families.latent",
    linear="jaxwm.families.linear",
)


def family_named(name: str) -> Family:
    """The table's entry, or an `InputError` that lists the names."""
    if name not in FAMILIES:
        raise InputError(f"unknown model {name!r}; choose from {', '.join(FAMILIES)}")
    return FAMILIES[name]


def recipe_for(model: str, name: str) -> Recipe:
    """The recipe of that name, sized for a model family. `reference` is the same for all.

    Args:
        model: a family's name, such as "mlp".
        name: "rollout", "reference" or "quick".

    Raises:
        InputError: if either name is unknown.
    """
    family = family_named(model)
    if name not in RECIPES:
        raise InputError(f"unknown recipe {name!r}; choose from {', '.join(RECIPES)}")
    return family.recipes.get(name, RECIPES[name])
