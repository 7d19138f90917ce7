"""The event planner as a contestant in the control protocol."""

from dataclasses import dataclass, replace

import numpy as np

from jaxwm.arrays import Json
from jaxwm.ogbench.disguise import Disguise
from jaxwm.ogbench.tasks import EventControllerName
from jaxwm.planning.events.description import story
from jaxwm.planning.events.planner import EventPlanner
from jaxwm.planning.events.search import EventSearch


@dataclass(frozen=True)
class EventAgent:
    planner: EventPlanner
    search: EventSearch = EventSearch()  # noqa: RUF009
    disguise: Disguise | None = None  # the one that the planner's data wore


class EventActor:
    """Acts through one episode. The variants share the policy and all else but what they lack."""

    def __init__(
        self, name: EventControllerName, agent: EventAgent, goal: np.ndarray, seed: int
    ) -> None:
        search = replace(
            agent.search,
            look_ahead=name != "events-no-search",
            preconditions=name != "events-no-preconditions",
        )
        disguise = agent.disguise
        self._sense = disguise.sensor(seed) if disguise else np.asarray
        self._drive = disguise.actions.undone if disguise else np.asarray
        self._controller = agent.planner.controller(self._sense(goal), search=search, seed=seed)

    def act(self, observation: np.ndarray) -> np.ndarray:
        return self._drive(self._controller(self._sense(observation))).clip(-1, 1)

    @property
    def decisions(self) -> int:
        return self._controller.decisions

    @property
    def model_calls(self) -> int:
        return self._controller.model_calls

    def story(self) -> list[Json]:
        return story(self._controller)
