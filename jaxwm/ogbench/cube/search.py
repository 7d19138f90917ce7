"""Beam search over imagined moves. Only the model's predictions say which moves will work."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxwm.backend.compiler import compiler_options
from jaxwm.models.base import WorldModel
from jaxwm.models.history import History
from jaxwm.models.rollout import scan_steps
from jaxwm.ogbench.cube import scene
from jaxwm.ogbench.cube.moves import STRIDE, Move, after_stride, next_actions
from jaxwm.planning.beam import Expansion, beam_search
from jaxwm.planning.proposal import Proposal


@dataclass(frozen=True)
class Search:
    depth: int = 3  # moves, at most one more than there are cubes
    width: int = 3
    samples: int = 2  # times that each move is imagined
    move_cost: float = 0.3  # against 1 for each cube that is out of place after a move
    mishap_cost: float = 1.0  # of a move that misses its target or shifts another cube
    placed: float = 0.15  # a cube this near to its goal costs nothing
    misplaced: float = 0.35  # and one this far costs 1; the environment accepts 0.4


def imagine(
    model: WorldModel, proposal: Proposal, history: History, moves: Move, key: jax.Array
) -> tuple[History, jax.Array]:
    """Run the proposal inside the model from B histories -> those at the end, and the steps."""
    count = len(history.states)

    def stride(loop: Any) -> Any:
        carry, history, moves, over, key = loop
        key, action_key, noise_key = jax.random.split(key, 3)
        actions = next_actions(proposal, history.states[:, -1], moves, action_key)
        noise = jax.random.normal(noise_key, (count, STRIDE, *model.noise_shape), jnp.float32)
        carry, prediction = scan_steps(model.step, carry, actions, noise)
        later, ended = jax.vmap(after_stride)(prediction.state[:, -1], moves)
        moves = later._replace(steps=jnp.where(over, moves.steps, later.steps))
        reached = history.after(actions, prediction.state)
        history = jax.tree.map(functools.partial(jnp.where, over[:, None, None]), history, reached)
        return carry, history, moves, over | ended, key

    start = model.begin(history), history, moves, jnp.zeros(count, bool), key
    _, history, moves, _, _ = jax.lax.while_loop(lambda loop: ~loop[3].all(), stride, start)
    return history, moves.steps


def _stood_up(history: History) -> History:
    return history._replace(states=jax.vmap(jax.vmap(scene.stood_up))(jnp.asarray(history.states)))


def move_of(state: jax.Array, goals: jax.Array, choice: Any) -> Move:
    """Choice i takes cube i to its goal, and choice N + i takes it to a free spot."""
    parked, cube = jnp.divmod(choice, len(goals))
    spot = scene.parking_spot(scene.positions(state), goals, cube)
    return Move.begin(state, cube, jnp.where(parked, spot, goals[cube]))


@functools.partial(jax.jit, static_argnums=0, compiler_options=compiler_options())
def best_choice(
    search: Search,
    model: WorldModel,
    proposal: Proposal,
    history: History,
    goals: jax.Array,
    key: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """One history and goals [N, 3] -> the first choice of the best plan, and the model calls."""

    def disorder(states: jax.Array, places: jax.Array = goals) -> jax.Array:
        """[..., S] -> [...] about the number of cubes that are not in their `places` [N, 3]."""
        gaps = jnp.linalg.norm(scene.positions(states) - places, axis=-1)
        shares = (gaps - search.placed) / (search.misplaced - search.placed)
        return jnp.nan_to_num(shares, nan=1).clip(0, 1).sum(axis=-1)

    def expand(node: History, choice: jax.Array, key: jax.Array) -> Expansion:
        state = jnp.asarray(node.states[-1])
        start = node, (move := move_of(state, goals, choice))
        histories, moves = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (search.samples, *x.shape)), start
        )
        histories, steps = imagine(model, proposal, histories, moves, key)
        ends = jnp.asarray(histories.states[:, -1])
        left = disorder(ends)
        # What follows a collision is the least sure of all predictions, so no plan may count on it.
        intended = scene.positions(state).at[move.cube].set(move.target)
        mishap = search.mishap_cost * disorder(ends, intended).max().clip(max=1)
        # A solved scene stays so at no cost. Ending the path there would let one lucky
        # prediction of success outrank every sound plan that is longer than the search.
        solved = disorder(state) < 0.5
        worst = jax.tree.map(lambda leaf: leaf[left.argmax()], _stood_up(histories))
        node = jax.tree.map(functools.partial(jnp.where, solved), node, worst)
        cost = jnp.where(solved, 0, search.move_cost + mishap + left.mean())
        return Expansion(node, cost, ~solved | (choice == 0), model_calls=steps.sum())

    depth = min(search.depth, len(goals) + 1)
    roots = _stood_up(history.filled(model.resting_actions))
    plan = beam_search(
        expand, roots, choices=2 * len(goals), depth=depth, width=search.width, keys=key[None]
    )
    return plan.choices[0, 0], plan.model_calls[0]
