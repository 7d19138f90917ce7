"""Learn the event model: count what the lights do, and tell real events from guessed ones."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxwm.arrays import Json
from jaxwm.backend.devices import whole_mesh
from jaxwm.models.base import model_family
from jaxwm.models.network import Params
from jaxwm.models.rollout import window_noise
from jaxwm.planning.events.columns import robust_fit
from jaxwm.planning.events.cutting import TOLERANCE
from jaxwm.planning.events.model import BLOCKED, EventModel, Tables, first_params
from jaxwm.planning.events.operators import FEWEST_EVENTS, Deeds, Layout
from jaxwm.training.batches import Draws, random_sampler
from jaxwm.training.loop import Job, Stage
from jaxwm.training.optimizers import make_optimizer
from jaxwm.training.recipes import Recipe

_NEVER = (
    0.05  # a light's level blocks an operator that has under this share of its due events there
)
_REGULAR = 0.35  # a side effect is regular if a linear fit leaves this share of its median size
_GUESSES = 6  # of each sort, for each real event
_NEAR_MISS = 1.5 * TOLERANCE
_JITTER = 0.12 * TOLERANCE  # of every place in training; no two real stacks are quite alike
_VALIDATED = 8192


class Examples(NamedTuple):
    places: np.ndarray  # [N, C, P]
    operators: np.ndarray  # [N]
    targets: np.ndarray  # [N, P]
    real: np.ndarray  # [N]
    shifts: np.ndarray  # [N, C, P] of a real event


@model_family
@dataclass(frozen=True, eq=False)
class Networks:
    """What a run keeps of an event model. Its tables may be empty, which no checkpoint can hold."""

    params: dict[str, Params]
    metadata: Json = field(default_factory=dict, kw_only=True, repr=False)


def count_tables(layout: Layout, deeds: Deeds) -> Tables:
    operators, events = layout.operators, deeds.events
    (lights, levels), count = layout.things.levels.shape, len(operators.counts)
    seen, movers = np.zeros((count, lights, levels, levels)), events.moved.shape[1]
    done = np.flatnonzero(deeds.complete)
    entries = deeds.operators[done, None], np.arange(lights), events.before.levels[done]
    np.add.at(seen, (*entries, events.after.levels[done]), 1)
    found = seen.sum(axis=3)
    due = found.sum(axis=2, keepdims=True) * found.sum(axis=0) / len(done)
    allowed = ~((found < _NEVER * due) & (due >= FEWEST_EVENTS))
    outcomes = (seen + 0.5 * np.eye(levels)).argmax(axis=3).astype(np.int8)

    carries = np.zeros((count, movers), bool)
    for operator, mover in np.ndindex(carries.shape):
        own = deeds.complete & (deeds.operators == operator) & deeds.bystanders[:, mover]
        causes = np.column_stack(
            [(deeds.targets - deeds.sites)[own], events.before.places[own, mover]]
        )
        if own.sum() >= FEWEST_EVENTS + 2 * causes.shape[1]:
            shifts = events.shifts[own, mover]
            left, whole = np.median(
                np.linalg.norm([robust_fit(causes, shifts)[1], shifts], axis=2), axis=1
            )
            carries[operator, mover] = left < _REGULAR * whole
    kinds = np.eye(operators.kinds.max() + 1, dtype=np.float32)[operators.kinds]
    return Tables(kinds, operators.sites.astype(np.float32), allowed, outcomes, carries)


def clean_events(layout: Layout, tables: Tables, deeds: Deeds) -> np.ndarray:
    """[E] the events that the agent brought about, with no side effect but a regular one."""
    mishap = (deeds.bystanders & ~tables.carries[deeds.operators]).any(axis=1)
    return np.asarray(deeds.complete & ~mishap & (layout.operators.counts[deeds.operators] > 0))


def examples(layout: Layout, deeds: Deeds, clean: np.ndarray, seed: int) -> Examples:
    """The clean events, and events that a planner might think of in the same situations.

    A failed attempt leaves no trace, and nobody tries to lift a buried cube. So what cannot happen
    shows only in what is missing from play, and the guesses are what it is missing from. Many of
    them could happen, which does no harm: the networks learn a ratio, and not a rule.
    """
    generator, operators = np.random.default_rng(seed), layout.operators
    real = np.flatnonzero(clean)
    places, own, targets = (
        deeds.events.before.places[real],
        deeds.operators[real],
        deeds.targets[real],
    )
    each = np.tile(np.arange(len(real)), _GUESSES)
    count, movers = len(each), places.shape[1]

    def alike(these: np.ndarray, among: np.ndarray) -> np.ndarray:
        """For each operator of `these`, a random index into `among` with one of its kind."""
        picks = np.zeros(len(these), int)
        for kind in np.unique(operators.kinds[among]):
            wanted = operators.kinds[these] == kind
            picks[wanted] = generator.choice(
                np.flatnonzero(operators.kinds[among] == kind), wanted.sum()
            )
        return picks

    others, peers = own[generator.integers(len(real), size=count)], np.flatnonzero(operators.counts)
    same_kind = alike(others, np.arange(movers))
    soon = np.minimum(each + generator.geometric(0.3, count) - 1, len(real) - 1)
    swapped, which = places[each], generator.integers(movers, size=count)
    swapped[np.arange(count), which] = places[generator.permutation(each), which]
    followed = targets[each] + (swapped - places[each]).sum(axis=1)
    misses = generator.normal(0, _NEAR_MISS, followed.shape) * (targets.std(axis=0) > 0)
    missed = targets[each] + misses * (generator.random(misses.shape) < 0.6)
    after = deeds.events.after.places[real]
    parts = [
        (places, own, targets),
        (places[each], others, targets[alike(others, own)]),  # a target from another time
        (places[each], others, after[soon, same_kind]),  # where such a thing is, or soon will be
        (places[each], others, after[generator.permutation(each), same_kind]),  # or ever was
        (swapped, own[each], targets[each]),  # one mover is somewhere else
        (swapped, own[each], followed),  # and the target has gone with it
        (places[each], own[each], missed),  # beside the target
        (places[each], peers[alike(own[each], peers)], targets[each]),  # with another such thing
    ]
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    shifts = np.zeros(columns[0].shape, np.float32)
    shifts[: len(real)] = deeds.events.shifts[real]
    is_real = np.arange(len(shifts)) < len(real)
    return Examples(
        columns[0], columns[1].astype(np.int32), columns[2].astype(np.float32), is_real, shifts
    )


def model_job(tables: Tables, train: Examples, val: Examples, recipe: Recipe, seed: int) -> Job:
    """Train the networks that judge an event among the movers."""
    [phase] = recipe.phases

    def losses(model: EventModel, batch: Examples) -> jax.Array:
        judgement = jax.vmap(model.judge)(batch.places, batch.operators, batch.targets)
        sorted_wrongly = optax.sigmoid_binary_cross_entropy(judgement.plausibility, batch.real)
        moved = jnp.linalg.norm(batch.shifts, axis=2) > TOLERANCE
        effects = optax.sigmoid_binary_cross_entropy(judgement.carried, moved)
        effects += moved * optax.huber_loss(judgement.shifts, batch.shifts, delta=0.3).sum(axis=2)
        effects *= jnp.asarray(model.tables.carries)[batch.operators]
        return jnp.asarray(sorted_wrongly + batch.real * effects.sum(axis=1))

    def loss(params: dict[str, Params], data: Examples, draws: Draws) -> jax.Array:
        batch = Examples(*(part[draws.starts] for part in data))
        movers, size = batch.places.shape[1:]
        noise = _JITTER * window_noise(0, draws.seeds, 1, (movers + 1, size))[:, 0]
        batch = batch._replace(
            places=batch.places + noise[:, 1:], targets=batch.targets + noise[:, 0]
        )
        return losses(EventModel(tables, params), batch)

    def balanced(data: Examples) -> np.ndarray:
        """Indices in which real events are as common as guessed ones."""
        real, guessed = np.flatnonzero(data.real), np.flatnonzero(~data.real)
        return np.concatenate([np.resize(real, len(guessed)), guessed]).astype(np.int32)

    picked = np.random.default_rng(seed).choice(balanced(val), _VALIDATED)
    held_out, evaluate = Examples(*(part[picked] for part in val)), jax.jit(losses)

    def validate(networks: Networks) -> Json:
        return {"event_loss": float(evaluate(EventModel(tables, networks.params), held_out).mean())}

    sampler = random_sampler(balanced(train), phase.batch, (seed,))
    return Job(
        params=first_params(tables, seed),
        data=train,
        stages=(Stage(phase.updates, lambda _: sampler, loss, 512, phase.validations),),
        optimizer=make_optimizer(recipe, [phase.updates]),
        ema_decay=recipe.ema_decay,
        to_model=lambda params: Networks(jax.device_get(params)),
        validate=validate,
        select_by="event_loss",
        mesh=whole_mesh(),
    )


def hindrances(model: EventModel, data: Examples, seed: int) -> np.ndarray:
    """[O, C] the share of each operator's real events that a mover blocks from a random place."""
    places, operators, targets = (part[data.real] for part in data[:3])
    shares = np.zeros(model.tables.carries.shape)
    generator, judge = np.random.default_rng(seed), jax.jit(jax.vmap(model.judge))
    counts = np.bincount(operators, minlength=len(shares)).clip(1)

    def is_blocked(places: np.ndarray, events: np.ndarray) -> np.ndarray:
        return np.asarray(judge(places, operators[events], targets[events]).plausibility) < BLOCKED

    each = np.arange(len(places))
    for mover in range(places.shape[1]):
        moved = places.copy()
        moved[:, mover] = generator.permutation(places[:, mover])
        # Where nothing at all seems possible, it is the situation that is not.
        unreal = np.all([is_blocked(moved, generator.permutation(each)) for _ in range(6)], axis=0)
        blocked = is_blocked(moved, each) & ~unreal
        shares[:, mover] = (
            np.bincount(operators, blocked & (operators != mover), len(shares)) / counts
        )
    return shares
