"""The lab's actions. Each records its result before returning it, so none is seen unrecorded."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from jaxwm.cart.controllers import feedback, planner
from jaxwm.cart.declared import STARTS, CartRecipe, Group, Start, custom_starts, worlds_of
from jaxwm.cart.models import fit_model, true_model
from jaxwm.cart.project import Project, read_project, write_project
from jaxwm.cart.results import Forecast, Result, run_episodes
from jaxwm.cart.world import Controller
from jaxwm.errors import InputError
from jaxwm.files import exclusive
from jaxwm.models.base import WorldModel


@dataclass(frozen=True)
class Own:
    """Your own model for the planner to use, your own controller to run beside it, or both."""

    name: str
    model: WorldModel | None = None
    controller: Controller | None = None

    def __post_init__(self) -> None:
        if not self.name:
            raise InputError("your implementation needs a name")
        if self.model is not None and self.model.sizes != (2, 1):
            raise InputError(
                f"{self.name} has states of {self.model.sizes[0]} numbers and actions of "
                f"{self.model.sizes[1]}, where the cart has 2 and 1"
            )


class Lab:
    """With a `path`, every action is saved there. Without, all is forgotten with the object."""

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self.path = None if path is None else Path(path)
        self.project = read_project(self.path) if self.path and self.path.exists() else Project()

    def set_recipe(self, recipe: CartRecipe) -> None:
        """For later comparisons. Results that exist keep the recipe that they ran under."""
        self._change(lambda project: replace(project, recipe=recipe))

    def compare(self, starts: Sequence[Start] | None = None, own: Own | None = None) -> Result:
        """The development starts, or your own, in the nominal and the changed world."""
        if starts is None:
            return self._run("development", own)
        return self._run("custom", own, custom_starts(starts))

    def open_reserved(self, own: Own | None = None) -> Result:
        """The reserved starts. From now on they count as exposed."""
        return self._run("reserved", own)

    def transfer(self, own: Own | None = None) -> Result:
        """Further worlds and starts, with the model still fitted to the nominal world."""
        return self._run("transfer", own)

    def conclude(self, text: str) -> None:
        self._change(lambda project: project.with_conclusion(text))

    def import_from(self, path: str | PathLike[str]) -> None:
        other = read_project(Path(path))
        self._change(lambda project: project.merged(other))

    def export_to(self, path: str | PathLike[str]) -> None:
        """Write a copy. It may replace an earlier copy, but no file that holds anything more."""

        def overwrite(there: Project) -> Project:
            same_first = there.first_reserved in (None, self.project.first_reserved)
            if self.project.merged(there) != self.project or not same_first:
                raise InputError(f"{path} holds work that this project lacks; choose another name")
            return self.project

        Lab(path)._change(overwrite)

    def _run(self, group: Group, own: Own | None, starts: tuple[Start, ...] = ()) -> Result:
        result = _compare(self.project.recipe, group, starts or STARTS[group], own or Own("none"))
        self._change(lambda project: project.with_results(result))
        return result

    def _change(self, change: Callable[[Project], Project]) -> None:
        if self.path is None:
            self.project = change(self.project)
            return
        # Read again under the lock, so that exposure which another process added is never lost.
        with exclusive(self.path.with_name(f".{self.path.name}.lock"), self.path):
            project = change(Lab(self.path).project)
            write_project(project, self.path)
        self.project = project


def _compare(recipe: CartRecipe, group: Group, starts: tuple[Start, ...], own: Own) -> Result:
    model, worlds = own.model or fit_model(recipe), worlds_of(group)
    plan_with = functools.partial(planner, horizon=recipe.horizon, beam_width=recipe.beam_width)
    controllers = {
        "planner": dict.fromkeys(worlds, plan_with(model)),
        "feedback": dict.fromkeys(worlds, feedback(recipe.gains)),
        "ceiling": {world: plan_with(true_model(world)) for world in worlds},
    }
    if own.controller is not None:
        controllers["own"] = dict.fromkeys(worlds, own.controller)
    episodes = (run_episodes(name, each, starts) for name, each in controllers.items())
    return Result(
        group,
        recipe,
        Forecast.of(model),
        tuple(episode for some in episodes for episode in some),
        own_model=None if own.model is None else own.name,
        own_controller=None if own.controller is None else own.name,
    )
