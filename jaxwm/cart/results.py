"""Immutable results: what a model predicted and what each controller did, under one recipe."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import jax
import numpy as np

from jaxwm.cart.declared import (
    PROBES,
    SCHEDULE,
    STARTS,
    CartRecipe,
    Group,
    Start,
    custom_starts,
    worlds_of,
)
from jaxwm.cart.world import Controller, Traces, World, replay, run_cases
from jaxwm.errors import InputError
from jaxwm.models.base import WorldModel
from jaxwm.models.rollout import window_noise

CONTROLLERS = ("planner", "feedback", "ceiling")  # the ceiling plans on the true dynamics


@dataclass(frozen=True)
class Episode:
    controller: str
    start: Start
    world: World
    forces: tuple[float | None, ...]  # as asked for; None stands for one that was not finite
    success: bool
    cost: float | None  # None if the case stopped early
    model_calls: int

    def traces(self) -> Traces:
        return replay(self.start, self.forces, self.world)


@dataclass(frozen=True)
class Forecast:
    """Predicted positions. A model is never told the world, so they serve for every world."""

    one_step: tuple[float | None, ...]  # after each of `PROBES`
    rollout: tuple[float | None, ...]  # along `SCHEDULE`

    @classmethod
    def of(cls, model: WorldModel) -> "Forecast":
        probes, schedule = np.array(PROBES), np.reshape(SCHEDULE, (1, -1, 1))
        with jax.enable_x64():
            one_step = _predict(model, probes[:, :2], probes[:, None, 2:])
            rollout = _predict(model, np.zeros((1, 2)), schedule)
        return cls(*(_stored(np.ravel(positions)) for positions in (one_step, rollout)))

    def one_step_error(self, world: World) -> float:
        """Mean absolute position error, in metres."""
        probes = np.array(PROBES)
        truth = world.step(probes[:, :2], probes[:, 2])[:, 0]
        return _error(self.one_step, truth)

    def rollout_error(self, world: World) -> float:
        """Position error after the 12 steps of the schedule, in metres."""
        return _error(self.rollout[-1:], scheduled_positions(world)[-1:])


@dataclass(frozen=True)
class Result:
    group: Group
    recipe: CartRecipe
    forecast: Forecast
    episodes: tuple[Episode, ...]
    own_model: str | None = None  # names the user's model, which then replaces the recipe's
    own_controller: str | None = None  # names the user's controller, which ran as "own"

    def of(self, controller: str) -> tuple[Episode, ...]:
        return tuple(episode for episode in self.episodes if episode.controller == controller)


def run_episodes(
    name: str, controllers: Mapping[World, Controller], starts: Sequence[Start]
) -> list[Episode]:
    """One controller's episodes from every start in every world, failed ones included."""
    episodes = []
    for world, controller in controllers.items():
        episodes += _episodes(name, starts, world, run_cases(controller, starts, world))
    return episodes


def verify(result: Result) -> None:
    """Raise unless every declared case is there, and the evaluator reproduces its outcome."""
    if result.group == "custom":
        starts = custom_starts([episode.start for episode in result.episodes])
    else:
        starts = STARTS[result.group]
    names = (*CONTROLLERS, "own") if result.own_controller else CONTROLLERS
    cases = [(episode.controller, episode.world, episode.start) for episode in result.episodes]
    lengths = len(result.forecast.one_step), len(result.forecast.rollout)
    declared = list(product(names, worlds_of(result.group), starts))
    if cases != declared or lengths != (len(PROBES), len(SCHEDULE)):
        raise InputError(f"a {result.group} result does not hold the declared cases")
    for claimed in result.episodes:
        [true] = _episodes(claimed.controller, [claimed.start], claimed.world, claimed.traces())
        same_cost = math.isclose(*(-1 if e.cost is None else e.cost for e in (true, claimed)))
        if not same_cost or true.success != claimed.success:
            raise InputError(
                f"replaying the {claimed.controller} from {claimed.start} in the "
                f"{claimed.world.name} world does not give the recorded outcome"
            )


def scheduled_positions(world: World) -> np.ndarray:
    """[12] true positions under `SCHEDULE`."""
    return replay((0.0, 0.0), SCHEDULE, world).states[0, 1 : len(SCHEDULE) + 1, 0]


def _episodes(name: str, starts: Sequence[Start], world: World, traces: Traces) -> list[Episode]:
    columns = (
        traces.forces,
        traces.executed,
        traces.success,
        _stored(traces.cost),
        traces.model_calls,
    )
    return [
        Episode(
            name, start, world, _stored(forces[: executed + 1]), bool(success), cost, int(calls)
        )
        for start, forces, executed, success, cost, calls in zip(starts, *columns, strict=True)
    ]


@jax.jit
def _predict(model: WorldModel, states: jax.Array, forces: jax.Array) -> jax.Array:
    noise = window_noise(0, np.arange(len(states)), forces.shape[1], model.noise_shape)
    return model.predict(states, forces, noise)[..., 0]


def _stored(values: np.ndarray) -> tuple[float | None, ...]:
    return tuple(value if math.isfinite(value) else None for value in values.tolist())


def _error(predicted: Sequence[float | None], truth: np.ndarray) -> float:
    return math.inf if None in predicted else float(np.abs(np.array(predicted) - truth).mean())
