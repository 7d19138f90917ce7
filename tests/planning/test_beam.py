import functools
from itertools import product

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxwm.planning.beam import MANY_STARTS, Expansion, beam_search

NODES, CHOICES, DEPTH = 5, 3, 4


@functools.partial(jax.jit, static_argnums=(1, 2))
def search_tables(tables, width, starts=NODES):
    """A model is a table for each field of an Expansion, indexed by node and choice."""

    def expand(node, choice, key):
        return jax.tree.map(lambda table: table[node, choice], tables)

    return beam_search(
        expand, jnp.arange(starts) % NODES, choices=CHOICES, depth=DEPTH, width=width
    )


def random_tables(seed, invalid=0.2, finishing=0.15):
    generator, shape = np.random.default_rng(seed), (NODES, CHOICES)
    return Expansion(
        node=generator.integers(NODES, size=shape),
        cost=np.float32(generator.normal(size=shape)),
        valid=generator.random(shape) >= invalid,
        finished=generator.random(shape) < finishing,
        model_calls=generator.integers(1, 9, shape),
    )


def walk(tables, node, depth=DEPTH):
    """Every complete path as (unfinished, cost, choices), and the calls that listing them takes."""
    paths, calls = [], tables.model_calls[node].sum()
    for choice in np.flatnonzero(tables.valid[node]):
        cost, finished = tables.cost[node, choice], tables.finished[node, choice]
        rests, spent = [(not finished, 0, [])], 0
        if not finished and depth > 1:
            rests, spent = walk(tables, tables.node[node, choice], depth - 1)
        paths += [(open_, cost + rest, [choice, *path]) for open_, rest, path in rests]
        calls += spent
    return paths, calls


@given(st.integers(0, 2**32), st.sampled_from([0, 0.2, 0.7]), st.sampled_from([0, 0.15]))
def test_a_beam_as_wide_as_the_tree_equals_brute_force(seed, invalid, finishing):
    tables = random_tables(seed, invalid, finishing)
    plans = jax.device_get(search_tables(tables, CHOICES**DEPTH))
    for root in range(NODES):
        paths, calls = walk(tables, root)
        unfinished, cost, _ = min(paths, default=(True, np.inf, []))
        assert plans.cost[root] == pytest.approx(cost, abs=1e-5)
        assert (plans.finished[root], plans.model_calls[root]) == (not unfinished, calls)
        # A loop walked in another order costs the same, so any cheapest path will do.
        cheapest = [path for open_, c, path in paths if open_ == unfinished and c < cost + 1e-5]
        assert [c for c in plans.choices[root] if c >= 0] in (cheapest or [[]])


@given(st.integers(0, 2**32), st.sampled_from([1, 4]))
def test_a_narrow_beam_equals_a_plain_one_ties_included(seed, width):
    tables = random_tables(seed, 0)._replace(finished=None)
    tables = tables._replace(cost=tables.cost.round())
    plans = jax.device_get(search_tables(tables, width))
    for root in range(NODES):
        beam = [(0, root, [])]
        for _ in range(DEPTH):
            children = [
                (cost + tables.cost[node, choice], tables.node[node, choice], [*path, choice])
                for (cost, node, path), choice in product(beam, range(CHOICES))
            ]
            beam = sorted(children, key=lambda child: child[0])[:width]
        assert plans.choices[root].tolist() == beam[0][2]


@given(st.integers(0, 2**32))
def test_the_path_for_many_starts_gives_the_same_plans(seed):
    tables = random_tables(seed)
    tables = tables._replace(cost=np.where(tables.cost > 1, np.nan, tables.cost.round()))
    with jax.enable_x64():
        tables = tables._replace(cost=np.float64(tables.cost))
        many, few = jax.device_get([search_tables(tables, 4, n) for n in (MANY_STARTS, NODES)])
    chex.assert_trees_all_equal(jax.tree.map(lambda leaf: leaf[:NODES], many), few)


@pytest.mark.parametrize("width", [4, CHOICES**DEPTH])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_cost_that_is_not_finite_ranks_last(width, bad):
    tables = random_tables(0, 0, 0)
    costs = np.tile(np.float32([bad, 1e30, 1e30]), (NODES, 1))
    assert (search_tables(tables._replace(cost=costs), width).choices == 1).all()
    hopeless = search_tables(tables._replace(cost=np.full_like(costs, bad)), width)
    assert (hopeless.cost == np.inf).all()


def test_padding_costs_no_model_calls():
    tables = random_tables(0, 0, 0)._replace(model_calls=np.ones((NODES, CHOICES), int))
    assert (search_tables(tables, 4).model_calls == 3 + 9 + 12 + 12).all()


def test_stochastic_moves_of_varying_length():
    """Reach 12 or more. A walk gains 1 in a step; a leap takes 2 to 4 steps and gains 5 to 7."""

    def expand(position, choice, key):
        steps = jnp.where(choice == 1, jax.random.randint(key, (), 2, 5), 1)
        position += jnp.where(choice == 1, steps + 3, 1)
        return Expansion(position, 1.0 * steps, finished=position >= 12, model_calls=steps)

    search = jax.jit(
        lambda roots, keys: beam_search(expand, roots, choices=2, depth=4, width=16, keys=keys)
    )
    roots, keys = jnp.array([11, -99] + [0] * 30), jax.random.split(jax.random.key(0), 32)
    plans = jax.device_get(search(roots, keys))
    assert plans.choices[0].tolist() == [0, -1, -1, -1] and not plans.finished[1]
    assert plans.finished[2:].all() and (plans.cost[2:] >= 6).all()
    assert len(set((plans.choices[2:] >= 0).sum(axis=1))) > 1  # luck changes the plan's length
    alone = search(roots[5:6], keys[5:6])
    chex.assert_trees_all_equal(jax.device_get(alone), jax.tree.map(lambda x: x[5:6], plans))
