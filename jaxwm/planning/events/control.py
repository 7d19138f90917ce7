"""Act towards a goal: plan, let the policy bring about the first event, look, and go on."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxwm.errors import InputError
from jaxwm.planning.events.cutting import TOLERANCE, Situation
from jaxwm.planning.events.model import EventModel
from jaxwm.planning.events.operators import TOUCHING, Layout, reach
from jaxwm.planning.events.policy import features
from jaxwm.planning.events.search import (
    EventSearch,
    Plan,
    Problem,
    differences,
    find_plan,
    imagine,
    pose,
)
from jaxwm.planning.proposal import Proposal

STRIDE = 5  # actions of each chunk that are executed
# The play data's noise is of no use to a controller, but some frees it where it has failed before.
_TEMPERATURE, _HOTTEST = 0.3, 0.9
_SETBACK = 0.5  # what a failure adds to an event's cost
_NEARLY = 1.75 * TOLERANCE  # a mover this near to its goal may be left there
_LETTING_OFF = 2.5  # if to put it right would cost more than this
_COASTING = 0.3  # a mover that goes this far in a step has not come to rest


@dataclass(frozen=True, eq=False)
class Skills:
    """All that is learned from play."""

    layout: Layout
    model: EventModel
    policy: Proposal  # its actions run from -1 to 1
    spots: np.ndarray  # [C, SPOTS, P] usual targets of each mover
    action_range: np.ndarray  # [2, A] what -1 and 1 stand for


class Attempt(NamedTuple):
    """One event under way, the first of its plan."""

    step: int  # at which it began
    plan: Plan
    start: Situation
    headings: np.ndarray  # [G] that the hand is to end with
    last: Situation  # one step ago


class Carry(NamedTuple):
    """What a controller remembers between two steps."""

    search: EventSearch
    seed: int
    goal: np.ndarray  # [S]
    problem: Problem
    step: int = 0
    attempt: Attempt | None = None
    actions: tuple[np.ndarray, ...] = ()  # those to execute before the policy is asked again
    idle: Situation | None = None  # where the last search found nothing worth doing
    attempts: tuple[Attempt, ...] = ()  # all so far, as they began
    model_calls: int = 0


class EventController:
    """Call it with each observation [S] of one episode, and apply the action [A] that it returns.

    `step` is the same as a pure function of `carry`. It runs on the host, so it is not for `jit`.
    """

    def __init__(self, skills: Skills, goal: ArrayLike, search: EventSearch, seed: int) -> None:
        model, policy = jax.device_put((skills.model, skills.policy))
        self.skills = replace(skills, model=model, policy=policy)
        state = self._checked(goal, "the goal")
        wanted = Situation.of(skills.layout.things, state)
        self.carry = Carry(search, seed, state, pose(skills.layout, skills.spots, wanted, search))

    def __call__(self, observation: ArrayLike) -> np.ndarray:
        self.carry, action = self.step(self.carry, observation)
        return action

    @property
    def decisions(self) -> int:
        """The events that it has attempted."""
        return len(self.carry.attempts)

    @property
    def model_calls(self) -> int:
        """The events that it has imagined."""
        return self.carry.model_calls

    @property
    def is_stuck(self) -> bool:
        """Whether it holds still short of the goal, because it knows no event that helps."""
        idle, problem = self.carry.idle, self.carry.problem
        return idle is not None and any(differences(idle, problem.goal, problem.tolerances))

    def step(self, carry: Carry, observation: ArrayLike) -> tuple[Carry, np.ndarray]:
        """The next carry and the action [A], for an observation [S].

        Raises:
            InputError: if the observation has another shape, or is not finite.
        """
        skills, state = self.skills, self._checked(observation, "an observation")
        now, rest = Situation.of(skills.layout.things, state), None
        if carry.attempt and _is_over(skills.layout, carry, carry.attempt, state, now):
            rest = carry.attempt.plan._replace(choices=carry.attempt.plan.choices[1:])
            problem = _reviewed(carry.problem, carry.attempt, now)
            carry = carry._replace(problem=problem, attempt=None, actions=())
        if not carry.attempt:
            carry = _begin(skills, carry, state, now, rest)
        action = skills.layout.hand.rest
        if carry.attempt:
            action, *later = carry.actions or _ask_policy(skills, carry, carry.attempt, state, now)
            carry = carry._replace(attempt=carry.attempt._replace(last=now), actions=tuple(later))
        low, high = skills.action_range
        action = ((high + low) / 2 + action * (high - low) / 2).clip(low, high)
        return carry._replace(step=carry.step + 1), action.astype(np.float32)

    def _checked(self, observation: ArrayLike, what: str) -> np.ndarray:
        size = len(self.skills.layout.things.owner)
        try:
            state = np.array(observation, np.float32)
        except (TypeError, ValueError):
            raise InputError(f"{what} must be an array of {size} numbers") from None
        if state.shape != (size,):
            raise InputError(f"{what} must have the shape [{size}], not {list(state.shape)}")
        if not np.isfinite(state).all():
            raise InputError(f"{what} holds a number that is not finite")
        return state


def _begin(
    skills: Skills, carry: Carry, state: np.ndarray, now: Situation, rest: Plan | None
) -> Carry:
    """Keep the `rest` of the plan while the model still expects as much of it, or else search."""
    problem, layout, plan = carry.problem, skills.layout, None
    if carry.idle and not any(differences(now, carry.idle, TOLERANCE / 2)):
        return carry
    if rest and rest.choices:
        steps = imagine(skills.model, problem, now, np.array([rest.choices]))
        cost, complete = float(steps.cost[0, -1]), bool(steps.finished[0, -1])
        # `rest.cost` still holds the 1 of the event that is over.
        if steps.valid[0, -1] and complete >= rest.complete and cost < rest.cost - 0.5:
            plan = Plan(rest.choices, cost, complete, len(rest.choices))
    if plan is None:
        problem, plan = _search(skills.model, carry, now)
    carry = carry._replace(problem=problem, model_calls=carry.model_calls + plan.model_calls)
    if not plan.choices:
        return carry._replace(idle=now)
    operator, target = problem.operators[plan.choices[0]], problem.targets[plan.choices[0]]
    to_goal = reach(target, layout.sites(problem.goal.places)[operator]) < TOLERANCE
    headings = layout.headings(carry.goal if to_goal else state, operator)
    attempt = Attempt(carry.step, plan, now, headings, now)
    return carry._replace(attempt=attempt, idle=None, attempts=(*carry.attempts, attempt))


def _search(model: EventModel, carry: Carry, now: Situation) -> tuple[Problem, Plan]:
    """Plan for the goal, but let a mover off that is nearly there and dear to put right."""
    gaps = np.linalg.norm(now.places - carry.problem.goal.places, axis=1)
    nearly = (gaps > TOLERANCE) & (gaps <= _NEARLY)
    options = []
    for let_off in (np.zeros_like(nearly), nearly)[: 1 + int(nearly.any())]:
        tolerances = np.where(let_off, _NEARLY, TOLERANCE).astype(np.float32)
        problem = carry.problem._replace(tolerances=tolerances)
        plan = find_plan(model, problem, now, carry.search, carry.seed + carry.step)
        options.append(
            ((not plan.complete, plan.cost + _LETTING_OFF * let_off.sum()), problem, plan)
        )
    _, problem, plan = min(options, key=lambda option: option[0])
    return problem, plan._replace(model_calls=sum(option[2].model_calls for option in options))


def _has_changed(attempt: Attempt, operator: int, now: Situation) -> bool:
    if operator < len(now.places):
        return bool(
            np.linalg.norm(now.places[operator] - attempt.start.places[operator]) > TOLERANCE / 2
        )
    return bool((now.levels != attempt.start.levels).any())


def _is_over(
    layout: Layout, carry: Carry, attempt: Attempt, state: np.ndarray, now: Situation
) -> bool:
    operator = carry.problem.operators[attempt.plan.choices[0]]
    gap = reach(layout.hand.place(state), layout.sites(now.places)[operator])
    changed = _has_changed(attempt, operator, now)
    coasting = (np.linalg.norm(now.places - attempt.last.places, axis=1) > _COASTING).any()
    if changed and not coasting and gap > layout.operators.clearance[operator]:
        return True
    # To give up with a thing in the hand would drop it.
    patience = layout.operators.patience[operator] * (1.5 if changed and gap < TOUCHING else 1)
    return bool(carry.step - attempt.step >= patience)


def _reviewed(problem: Problem, attempt: Attempt, now: Situation) -> Problem:
    """Make an event that has just failed dearer, so that other ways get their turn."""
    choice, setbacks = attempt.plan.choices[0], problem.setbacks.copy()
    operator = problem.operators[choice]
    if operator < len(now.places):
        worked = bool(np.linalg.norm(now.places[operator] - problem.targets[choice]) <= TOLERANCE)
    else:
        worked = _has_changed(attempt, operator, now)
    setbacks[choice] = 0 if worked else setbacks[choice] + _SETBACK
    return problem._replace(setbacks=setbacks)


def _ask_policy(
    skills: Skills, carry: Carry, attempt: Attempt, state: np.ndarray, now: Situation
) -> tuple[np.ndarray, ...]:
    problem, choice = carry.problem, attempt.plan.choices[0]
    switched = (now.levels != attempt.start.levels).any(keepdims=True)
    event = problem.operators[choice], problem.targets[None, choice], attempt.headings[None]
    seen = features(skills.layout, state[None], *event, switched)
    temperature = min(_TEMPERATURE * (1 + problem.setbacks[choice] / _SETBACK), _HOTTEST)
    noise = np.random.default_rng((carry.seed, carry.step)).normal(
        0, temperature, (1, skills.policy.noise_size)
    )
    chunk = np.asarray(_actions(skills.policy, seen, noise.astype(np.float32)))[0]
    return tuple(chunk[:STRIDE].clip(-1, 1))


_actions = jax.jit(Proposal.actions)
