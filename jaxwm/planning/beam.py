"""Beam search under `lax.scan`, over any tree that an `expand` function describes."""

import functools
from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

MANY_STARTS = 120  # from here on, a faster search repays its longer compilation
_INDEX_MASK = 63  # the low bits of a float64 rank that can hold a candidate's index


class Expansion(NamedTuple):
    """What one choice leads to from one node."""

    node: Any  # a pytree shaped like the parent
    cost: Any  # added to the path's cost
    valid: Any = True  # an invalid child is never part of a plan
    finished: Any = None  # whether the path ends here; None if paths never end early
    model_calls: Any = 1
    estimate: Any = None  # of the cost still to come; only `best_first_search` needs it


Expand = Callable[[Any, jax.Array, jax.Array], Expansion]  # (node, choice, key)


class Plan(NamedTuple):
    choices: jax.Array  # [N, depth]; -1 after the plan's end, and everywhere if there is no plan
    cost: jax.Array  # [N]; infinite if there is no plan, or if its predicted cost is not finite
    finished: jax.Array  # [N]
    model_calls: jax.Array  # [N] spent on the children of real nodes, never on padding


class _Beam(NamedTuple):
    nodes: Any  # leaves [W, N, ...]; starts come last so that the search vectorises over them
    keys: jax.Array  # [W, N]
    ranks: jax.Array  # [W, N] path cost; huge if not finite, and infinite for padding


class _Ending(NamedTuple):
    rank: jax.Array  # [N]
    level: jax.Array  # [N]
    candidate: jax.Array  # [N] slot * choices + choice, at that level


def beam_search(
    expand: Expand,
    roots: Any,
    *,
    choices: int,
    depth: int,
    width: int,
    keys: jax.Array | None = None,
) -> Plan:
    """Search from each of N roots (leaves [N, ...]), keeping the `width` cheapest paths per level.

    The plan is the cheapest path that finished or, if none did, the cheapest of full depth.
    A cost that is not finite ranks below every finite one. Ties go to the shorter path, then to
    the better parent, then to the lower choice. A child's key depends only on its root's key [N]
    and on its path, so a start's result does not depend on the others in the batch.
    """
    count = len(jax.tree.leaves(roots)[0])
    keys = jnp.broadcast_to(jax.random.key(0), count) if keys is None else keys
    probe = jax.eval_shape(expand, jax.tree.map(lambda leaf: leaf[0], roots), 0, keys[0])
    dtype = jnp.result_type(probe.cost, jnp.float32)
    not_finite = 2.0 ** (jnp.finfo(dtype).maxexp - 1)  # huge, and exact under any rounding

    def child(node: Any, key: jax.Array, choice: jax.Array) -> tuple[Expansion, jax.Array]:
        own_key, next_key = jax.random.split(jax.random.fold_in(key, choice))
        return expand(node, choice, own_key), next_key

    over_starts = jax.vmap(child, in_axes=(0, 0, None))
    children = jax.vmap(jax.vmap(over_starts, in_axes=(None, None, 0)), in_axes=(0, 0, None))

    def deepen(keep: int, carry: Any, level: jax.Array) -> tuple[Any, jax.Array]:
        beam, ending, calls = carry
        grown, child_keys = children(beam.nodes, beam.keys, jnp.arange(choices))  # [W, C, N, ...]
        real = beam.ranks[:, None] < jnp.inf
        calls += jnp.where(real, grown.model_calls, 0).sum(axis=(0, 1), dtype=jnp.int32)
        costs = beam.ranks[:, None] + grown.cost.astype(dtype)
        finite = (jnp.abs(costs) < not_finite) & (beam.ranks[:, None] < not_finite)
        ranks = jnp.where(finite, costs, not_finite)
        ranks = _flatten(jnp.where(real & grown.valid, ranks, jnp.inf))
        if grown.finished is not None:
            # A finished path leaves the beam, where cheaper unfinished ones could crowd it out.
            finished = _flatten(grown.finished)
            ended = jnp.where(finished, ranks, jnp.inf)
            cheapest = _Ending(ended.min(axis=0), level, ended.argmin(axis=0).astype(jnp.int32))
            ending = _where(cheapest.rank < ending.rank, cheapest, ending)
            ranks = jnp.where(finished, jnp.inf, ranks)
        picks, ranks = _lowest(ranks, keep, many)
        kept = jax.tree.map(lambda leaf: _gather(_flatten(leaf), picks), (grown.node, child_keys))
        return (_Beam(kept[0], kept[1], ranks), ending, calls), picks

    # With many starts, the beam is no wider than each level needs.
    many = count >= MANY_STARTS
    widths = [width] * depth
    if many:
        widths = [min(width, choices**level) for level in range(1, depth)] + [1]
    slots = 1 if many else width
    nodes, keys = jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (slots, *leaf.shape)), (roots, keys)
    )
    ranks = jnp.full((slots, count), jnp.inf, dtype).at[0].set(0)
    zeros = jnp.zeros(count, jnp.int32)
    carry = _Beam(nodes, keys, ranks), _Ending(jnp.full(count, jnp.inf, dtype), zeros, zeros), zeros
    done, kept = 0, []
    for keep, run in groupby(widths):
        levels = jnp.arange(done, done := done + len(list(run)), dtype=jnp.int32)
        if keep != len(carry[0].ranks):  # a scan's carry cannot change its shape
            carry, picks = deepen(keep, carry, levels[0])
            kept.append(picks[None])
            levels = levels[1:]
        carry, picks = jax.lax.scan(functools.partial(deepen, keep), carry, levels)
        kept.append(picks)
    padded = (jnp.pad(some, ((0, 0), (0, max(widths) - some.shape[1]), (0, 0))) for some in kept)
    (beam, ending, calls), picks = carry, jnp.concatenate(list(padded))

    unfinished = _Ending(beam.ranks[0], zeros + depth - 1, picks[-1, 0])
    finished = ending.rank < jnp.where(unfinished.rank < not_finite, not_finite, jnp.inf)
    best = _where(finished, ending, unfinished)
    path = jnp.where(best.rank < jnp.inf, _trace_back(picks, best, choices), -1)
    return Plan(path.T, jnp.where(best.rank < not_finite, best.rank, jnp.inf), finished, calls)


def _lowest(ranks: jax.Array, width: int, many: bool) -> tuple[jax.Array, jax.Array]:
    """[M, N] -> indices and values [width, N] of the lowest ranks, in order, with ties by index."""
    if not many or ranks.dtype != jnp.float64 or len(ranks) > _INDEX_MASK + 1:
        picks = jnp.argsort(ranks, axis=0, stable=True)[:width].astype(jnp.int32)
        return picks, _gather(ranks, picks)
    # XLA sorts one start at a time, but minima vectorise over the starts. Each rank becomes an
    # integer of the same order, whose last bits (1e-14 of its value) give way to its index.
    limits = jnp.iinfo(jnp.int64)
    keys = (_sign_flipped(ranks.view(jnp.int64)) & ~_INDEX_MASK) | jnp.arange(len(ranks))[:, None]

    def lowest_above(last: jax.Array) -> jax.Array:
        rows = (keys[index] for index in range(len(keys)))  # row by row, it fuses into one loop
        return functools.reduce(
            jnp.minimum, (jnp.where(row > last, row, limits.max) for row in rows)
        )

    first = functools.reduce(jnp.minimum, keys)
    last, earlier = jax.lax.scan(lambda key, _: (lowest_above(key), key), first, length=width - 1)
    lowest = jnp.concatenate([earlier, last[None]])
    values = _sign_flipped(lowest & ~_INDEX_MASK).view(jnp.float64)
    return (lowest & _INDEX_MASK).astype(jnp.int32), values


def _sign_flipped(bits: jax.Array) -> jax.Array:
    """A float's bits to an integer of the same order, and back."""
    return jnp.where(bits < 0, jnp.iinfo(jnp.int64).min - bits, bits)


def _trace_back(picks: jax.Array, ending: _Ending, choices: int) -> jax.Array:
    """The candidates kept at each level [depth, W, N] -> the choices on the path, [depth, N]."""

    def step(slot: jax.Array, now: Any) -> tuple[jax.Array, jax.Array]:
        level, kept = now
        candidate = jnp.where(level == ending.level, ending.candidate, _gather(kept, slot[None])[0])
        return candidate // choices, jnp.where(level > ending.level, -1, candidate % choices)

    levels = jnp.arange(len(picks))
    return jax.lax.scan(step, jnp.zeros_like(ending.level), (levels, picks), reverse=True)[1]


def _flatten(leaf: jax.Array) -> jax.Array:
    return leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:])


def _gather(leaf: jax.Array, picks: jax.Array) -> jax.Array:
    """[M, N, ...] and [W, N] -> [W, N, ...]."""
    flat = picks * picks.shape[1] + jnp.arange(picks.shape[1], dtype=jnp.int32)
    return _flatten(leaf).at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _where(condition: jax.Array, yes: _Ending, no: _Ending) -> _Ending:
    return _Ending(*(jnp.where(condition, a, b) for a, b in zip(yes, no, strict=True)))
