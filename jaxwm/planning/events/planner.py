"""The event planner: fit it to play data, and ask it for a controller."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxwm.arrays import Json, PyTree
from jaxwm.data.dataset import Dataset
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.models.base import model_family
from jaxwm.models.network import MlpSizes
from jaxwm.models.provenance import training_metadata
from jaxwm.planning.events import learning
from jaxwm.planning.events.control import EventController, Skills
from jaxwm.planning.events.cutting import cut_events
from jaxwm.planning.events.description import describe
from jaxwm.planning.events.model import EventModel
from jaxwm.planning.events.operators import attribute, discover
from jaxwm.planning.events.policy import CHUNK, demonstrations
from jaxwm.planning.events.search import EventSearch, usual_spots
from jaxwm.planning.proposal_job import proposal_job
from jaxwm.progress import Progress
from jaxwm.runs.train import best_of, run_settings
from jaxwm.training.loop import Job
from jaxwm.training.recipes import Phase, Recipe


@dataclass(frozen=True)
class EventRecipe:
    """How the planner's two networks are trained. Each recipe has one phase."""

    policy: Recipe = Recipe(  # noqa: RUF009
        "events",
        (Phase(CHUNK, 512, 6e-3, updates=8000, validations=2),),
        network=MlpSizes((192, 192, 192)),
    )
    model: Recipe = Recipe(  # noqa: RUF009
        "events", (Phase(1, 512, 1e-2, updates=3000, validations=3),), weight_decay=0.05
    )

    def __post_init__(self) -> None:
        if any(
            len(each.phases) != 1 or each.phases[0].epochs for each in (self.policy, self.model)
        ):
            raise InputError("the event planner's recipes each take one phase, counted in updates")


@model_family
@dataclass(frozen=True, eq=False)
class EventPlanner(Skills):
    """Reaches goals by searching over the events that it found in play data.

    It is told no task, no meaning of any column and no reward. It assumes that most of the world
    rests most of the time, and changes where the agent's hand is; docs/events.md has the details.

    Example:
        >>> planner = EventPlanner.fit(dataset)
        >>> act = planner.controller(goal)
        >>> action = act(observation)
    """

    hindrances: np.ndarray  # [O, C] how often each mover blocks each operator; for `describe`
    metadata: Json = field(default_factory=dict, kw_only=True, repr=False)

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        recipe: EventRecipe = EventRecipe(),
        *,
        seed: int = 0,
        out: str | PathLike[str] | None = None,
        progress: Progress = Progress(),
    ) -> Self:
        """Find the things and the events, and learn a policy and a model for them.

        Args:
            dataset: play data. Only its observations, actions and episode ends are used.
            recipe: the length of the training, and the size of the policy.
            seed: for the first weights and the order of the batches.
            out: a folder in which the training is kept, and from which it resumes.
            progress: is told what happens.

        Raises:
            InputError: if the data has no sparse events, or `out` holds another run.
        """
        action_range = dataset.train.action_range
        splits = [_unit_actions(part, action_range) for part in (dataset.train, dataset.val)]
        layout = discover(splits[0])
        deeds = [attribute(layout, part, cut_events(part, layout.things)) for part in splits]
        tables = learning.count_tables(layout, deeds[0])
        clean = [learning.clean_events(layout, tables, each) for each in deeds]
        for name, events in zip(("training", "validation"), clean, strict=True):
            if not events.any():
                raise InputError(f"the {name} data holds no whole event; give it longer episodes")
        movers = len(layout.things.movers.columns)
        progress.say(
            f"Found: things {movers + len(layout.things.levels)}, "
            f"operators {np.count_nonzero(layout.operators.counts)}, events {clean[0].sum():,}"
        )
        metadata = training_metadata([dataset], recipe.policy.name, seed)

        def train(name: str, job: Job, own: Recipe) -> PyTree:
            settings = run_settings(f"event {name}", [dataset], own, seed)
            folder = None if out is None else Path(out) / name
            return best_of(job, settings, metadata, folder, lambda model, path: None, progress)

        model, hindrances, scores = EventModel(tables, {}), np.zeros(tables.carries.shape), {}
        if movers:  # what lights do is counted, and needs no network
            seen, unseen = (
                learning.examples(layout, *pair, seed) for pair in zip(deeds, clean, strict=True)
            )
            job = learning.model_job(tables, seen, unseen, recipe.model, seed)
            networks = train("model", job, recipe.model)
            model, scores = EventModel(tables, networks.params), networks.metadata["metrics"]
            hindrances = learning.hindrances(model, seen, seed)
        shown, hidden = (
            demonstrations(layout, *each) for each in zip(splits, deeds, clean, strict=True)
        )
        policy = train("policy", proposal_job(shown, hidden, recipe.policy, seed), recipe.policy)
        scores = scores | policy.metadata["metrics"]
        scores.pop("seconds")
        spots = usual_spots(layout, deeds[0], clean[0], seed)
        metadata = policy.metadata | {"metrics": scores}
        return cls(layout, model, policy, spots, action_range, hindrances, metadata=metadata)

    @property
    def sizes(self) -> tuple[int, int]:
        """Width of an observation and of an action."""
        return len(self.layout.things.owner), self.action_range.shape[1]

    def controller(
        self,
        goal: ArrayLike,
        *,
        search: EventSearch = EventSearch(),  # noqa: B008
        seed: int = 0,
    ) -> EventController:
        """A controller for one episode: `act(observation [S])` gives an action [A].

        Args:
            goal: [S] a whole observation. Its things count, and the agent's own pose does not.
            search: the limits of the search.
            seed: for the policy's noise, from 0 up.

        Raises:
            InputError: if the goal has another shape, or is not finite.
        """
        if seed < 0:
            raise InputError(f"the seed must be 0 or more, not {seed}")
        return EventController(self, goal, search, seed)

    def describe(self) -> Json:
        """What was found, as plain values: the hand, the things, and the operators."""
        return describe(self.layout, jax.device_get(self.model.tables), self.hindrances)


def _unit_actions(data: Trajectories, action_range: np.ndarray) -> Trajectories:
    low, high = action_range
    half = np.where(high > low, (high - low) / 2, np.inf)
    return replace(data, actions=((data.actions - (high + low) / 2) / half).astype(np.float32))
