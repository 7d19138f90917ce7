"""Search the event model for a sequence of events that ends at a goal."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.cluster.vq import kmeans2

from jaxwm.arrays import Array
from jaxwm.errors import InputError
from jaxwm.planning.beam import Expansion
from jaxwm.planning.best_first import best_first_search
from jaxwm.planning.events.cutting import TOLERANCE, Situation
from jaxwm.planning.events.model import EventModel
from jaxwm.planning.events.operators import Deeds, Layout

SPOTS = 16
_MOVER_ESTIMATE = 2.0  # events to come for a misplaced mover; above 1, so that A* presses on
_DOUBT = 0.3  # an event costs 1, plus this times the square of a negative plausibility
_TIE = 0.05


@dataclass(frozen=True)
class EventSearch:
    """How a controller chooses its events.

    Attributes:
        careful_limit: events that A* may imagine for one plan.
        greedy_limit: events that a greedy search may then imagine, if A* found no plan.
        look_ahead: if false, do not search, but take the event that most reduces the distance.
        preconditions: if false, believe that any event can happen at any time.
    """

    careful_limit: int = 100_000
    greedy_limit: int = 2_000_000
    look_ahead: bool = True
    preconditions: bool = True

    def __post_init__(self) -> None:
        if self.careful_limit < 1 or self.greedy_limit < 0:
            raise InputError("careful_limit must be at least 1, and greedy_limit at least 0")


class Problem(NamedTuple):
    """A goal, and the N events that a plan for it may use."""

    goal: Situation
    tolerances: np.ndarray  # [C] how near to its goal each mover has to be
    operators: np.ndarray  # [N]
    targets: np.ndarray  # [N, P]
    setbacks: np.ndarray  # [N] added to the cost of each, for having failed before
    preconditions: bool


class Plan(NamedTuple):
    choices: tuple[int, ...]  # among the problem's events
    cost: float
    complete: bool  # whether the model expects it to end at the goal
    model_calls: int = 0


def usual_spots(layout: Layout, deeds: Deeds, clean: np.ndarray, seed: int) -> np.ndarray:
    """[C, SPOTS, P] targets that stand for all those to which play takes each kind of mover."""
    kinds, movers = layout.operators.kinds, len(layout.things.movers.columns)
    spots = np.zeros((movers, SPOTS, deeds.targets.shape[1]), np.float32)
    for kind in np.unique(kinds[:movers][layout.operators.counts[:movers] > 0]):
        targets = deeds.targets[clean & (kinds[deeds.operators] == kind)].astype(float)
        cells = np.unique(np.rint(targets / TOLERANCE), axis=0)
        with warnings.catch_warnings(action="ignore"):  # about an empty cluster, which is harmless
            _, labels = kmeans2(targets, min(SPOTS, len(cells)), minit="++", seed=seed)
        kept: list[np.ndarray] = []
        for label in np.argsort(-np.bincount(labels))[: len(np.unique(labels))]:
            own = targets[labels == label]  # a mean could lie between the table and a shelf
            spot = own[np.linalg.norm(own - np.median(own, axis=0), axis=1).argmin()]
            if all(np.linalg.norm(spot - other) > TOLERANCE / 2 for other in kept):
                kept.append(spot)
        spots[kinds[:movers] == kind] = np.resize(kept, spots.shape[1:])
    return spots


def pose(layout: Layout, spots: np.ndarray, goal: Situation, search: EventSearch) -> Problem:
    """Each mover may go to its goal or to a usual spot, and each switch may be thrown."""
    sites = layout.sites(goal.places)
    events = [
        (operator, target)
        for operator in np.flatnonzero(layout.operators.counts)
        for target in [
            sites[operator],
            *(np.unique(spots[operator], axis=0) if operator < len(spots) else ()),
        ]
    ]
    operators, targets = map(np.array, zip(*events, strict=True))
    tolerances, setbacks = (
        np.full(len(spots), TOLERANCE, np.float32),
        np.zeros(len(events), np.float32),
    )
    return Problem(goal, tolerances, operators, targets, setbacks, search.preconditions)


def expand(
    model: EventModel, problem: Problem, situation: Situation, choice: jax.Array, key: jax.Array
) -> Expansion:
    operator, target = problem.operators[choice], problem.targets[choice]
    after, allowed, plausibility = model.step(situation, operator, target)
    doubt = _DOUBT * jnp.square(jnp.minimum(plausibility, 0))
    # Of plans that are otherwise equal, take the most usual, and the one that aims at the goal.
    doubt += _TIE * jax.nn.sigmoid(-plausibility)
    goal = jnp.concatenate([problem.goal.places, model.tables.sites])[operator]
    cost = 1 + _TIE * (target != goal).any() + problem.setbacks[choice]
    cost += jnp.where(problem.preconditions, doubt, 0)
    changes = sum(differences(after, situation, TOLERANCE)) > 0
    valid = changes & (allowed | ~problem.preconditions)
    estimate = _estimate(model, problem, after)
    return Expansion(after, cost, valid, estimate == 0, estimate=estimate)


def differences(
    these: Situation, those: Situation, tolerances: np.ndarray | float
) -> tuple[Array, Array]:
    """How many lights differ, and how many movers. It works under `jit` as well."""
    gaps = ((these.places - those.places) ** 2).sum(axis=1)
    return (these.levels != those.levels).sum(), (gaps > tolerances**2).sum()


def _estimate(model: EventModel, problem: Problem, situation: Situation) -> Array:
    """The distance to the goal, as about the number of events that are needed."""
    wrong, misplaced = differences(situation, problem.goal, problem.tolerances)
    outcomes = model.tables.outcomes
    at_once = (outcomes != np.arange(outcomes.shape[2])).any(axis=2).sum(axis=1).max().clip(1)
    return wrong / at_once + _MOVER_ESTIMATE * misplaced


def find_plan(
    model: EventModel, problem: Problem, situation: Situation, search: EventSearch, seed: int
) -> Plan:
    """The best plan that the limits let it find.

    If none is complete, it is the one that gets nearest, or empty if none gets nearer at all.
    """
    if not any(differences(situation, problem.goal, problem.tolerances)):
        return Plan((), 0.0, True)
    if not search.look_ahead:
        children = jax.device_get(_each_choice(model, problem, situation))
        ties = 1e-3 * np.random.default_rng(seed).random(len(children.cost))
        scores = np.where(children.valid, children.cost + children.estimate + ties, np.inf)
        best = int(scores.argmin())
        choices = (best,) if children.valid.any() else ()
        return Plan(
            choices,
            float(children.cost[best]),
            bool(choices and children.finished[best]),
            len(scores),
        )

    bound, calls = Partial(expand, model, jax.device_put(problem)), 0
    for limit, greedy in ((search.careful_limit, False), (search.greedy_limit, True)):
        # Levels are whole numbers, so this grid keeps them apart.
        path = best_first_search(
            bound,
            situation,
            choices=len(problem.operators),
            limit=limit,
            greedy=greedy,
            grid=TOLERANCE / 2,
        )
        calls += path.model_calls
        if path.finished or path.model_calls < limit or not search.greedy_limit:
            break
    if path.estimate > _estimate(model, problem, situation) - 1e-3:
        return Plan((), 0.0, False, calls)
    plan = Plan(path.choices, path.cost, path.finished, calls)
    return (
        _shortened(model, problem, situation, plan)
        if plan.complete and len(plan.choices) > 1
        else plan
    )


def imagine(
    model: EventModel, problem: Problem, situation: Situation, plans: np.ndarray
) -> Expansion:
    """Follow plans [B, T], in which -1 stands for no event -> each step, with leaves [B, T, ...].

    `cost` and `valid` are those of the whole path so far.
    """
    count, length = plans.shape
    padded = np.pad(plans, [(0, -count % 64), (0, -length % 16)], constant_values=-1)
    parts = [
        _follow(model, problem, situation, part) for part in np.split(padded, len(padded) // 64)
    ]
    steps: Expansion = jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count, :length], *parts)
    return steps


def _shortened(model: EventModel, problem: Problem, situation: Situation, plan: Plan) -> Plan:
    """Leave out one event, or two of one operator, for as long as the model finds that cheaper."""
    while len(plan.choices) > 1:
        choices = np.array(plan.choices)
        operators = problem.operators[choices]
        pairs = np.argwhere(np.triu(operators[:, None] == operators))
        shorter = np.tile(choices, (len(pairs), 1))
        np.put_along_axis(shorter, pairs, -1, axis=1)
        steps = imagine(model, problem, situation, shorter)
        costs = np.where(steps.valid & steps.finished, steps.cost, np.inf)[:, -1]
        plan = plan._replace(model_calls=plan.model_calls + int((shorter >= 0).sum()))
        if costs.min() >= plan.cost:
            break
        kept = shorter[costs.argmin()]
        plan = plan._replace(choices=tuple(kept[kept >= 0].tolist()), cost=float(costs.min()))
    return plan


@jax.jit
def _each_choice(model: EventModel, problem: Problem, situation: Situation) -> Expansion:
    choices = jnp.arange(len(problem.operators))
    return jax.vmap(lambda choice: expand(model, problem, situation, choice, jax.random.key(0)))(
        choices
    )


@jax.jit
def _follow(
    model: EventModel, problem: Problem, situation: Situation, plans: jax.Array
) -> Expansion:
    def step(path: Expansion, choice: jax.Array) -> tuple[Expansion, Expansion]:
        child = expand(model, problem, path.node, choice, jax.random.key(0))
        child = child._replace(cost=path.cost + child.cost, valid=path.valid & child.valid)
        path = jax.tree.map(lambda old, new: jnp.where(choice < 0, old, new), path, child)
        return path, path

    start = Expansion(situation, jnp.zeros(()), jnp.array(True), jnp.array(False), 1, jnp.zeros(()))
    return jax.vmap(lambda plan: jax.lax.scan(step, start, plan)[1])(plans)
