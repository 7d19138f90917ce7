"""A move takes one cube to one place. The proposal makes it, in the world or in a model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxwm.ogbench.cube import scene
from jaxwm.planning.proposal import Proposal

CHUNK = 10  # actions that the proposal gives at once
STRIDE = 5  # of which this many are executed
MAX_STEPS = 100  # of one move; the play data's take about 75
HOLDING = 0.3  # the effector is this near to the cube that it holds
CLEAR = 0.8  # and this far from one that it has left
CLOSED = 1.2  # closure of a gripper that holds a cube
# The play data's noise is of no use to a controller, but a little frees it where it sticks.
TEMPERATURE = 0.3


class Move(NamedTuple):
    cube: Any  # its index
    target: Any  # [3]
    heading: Any  # `scene.quarter_heading` that the cube is to have there
    grasped: Any = False  # whether the cube has been held
    steps: Any = 0

    @classmethod
    def begin(cls, state: jax.Array, cube: Any, target: jax.Array) -> "Move":
        """A goal does not ask for a heading, so the cube keeps its own."""
        heading = scene.quarter_heading(scene.cubes(state)[cube])
        return cls(jnp.int32(cube), target, heading, jnp.bool_(False), jnp.int32(0))


def features(state: jax.Array, move: Move) -> jax.Array:
    """[S] -> [F]. They show one cube, from the effector, so any number of cubes looks alike."""
    cube, effector = scene.cubes(state)[move.cube], state[scene.EFFECTOR]
    ways = jnp.stack([cube[:3] - effector, move.target - effector, move.target - cube[:3]])
    level = jnp.linalg.norm(ways[:, :2], axis=1, keepdims=True)
    ways = jnp.concatenate([ways, level], axis=1).ravel()
    wrist = jnp.conj(jax.lax.complex(*state[scene.EFFECTOR_YAW])) ** 4
    turns = jnp.stack([scene.quarter_heading(cube), move.heading]) * wrist
    rest = jnp.stack([effector[2] - 1.5, state[scene.CLOSURE] - 1, state[scene.CONTACT]])
    return jnp.concatenate([ways / 1.5, jnp.tanh(ways / 0.3), turns.real, turns.imag, rest])


def next_actions(proposal: Proposal, states: jax.Array, moves: Move, key: jax.Array) -> jax.Array:
    """[B, S] and a move for each -> the actions to execute, [B, STRIDE, A]."""
    noise = TEMPERATURE * jax.random.normal(key, (len(states), proposal.noise_size), jnp.float32)
    return proposal.actions(jax.vmap(features)(states, moves), noise)[:, :STRIDE].clip(-1, 1)


def after_stride(state: jax.Array, move: Move) -> tuple[Move, jax.Array]:
    """The move once STRIDE more actions have led to `state` [S], and whether it is over."""
    gap = jnp.linalg.norm(scene.positions(state)[move.cube] - state[scene.EFFECTOR])
    grasped = move.grasped | ((gap < HOLDING) & (state[scene.CLOSURE] > CLOSED))
    move = move._replace(grasped=grasped, steps=move.steps + STRIDE)
    return move, (grasped & (gap > CLEAR)) | (move.steps >= MAX_STEPS)
