"""An object-centred model: one network for the robot, and one that all bodies share.

Bodies act on each other, and on the robot, only while they are near. A far body therefore changes
nothing, and the same weights serve any number of them.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.errors import InputError, check_counts
from jaxwm.models.base import Carry, Prediction, WorldModel, model_family
from jaxwm.models.layers import MAX_WIDTH, GatedLayer, dense, draw_params, rms_norm, silu

REACH = 2.5  # in contact distances; influence falls as exp(-(distance / reach)^2)
MAX_INPUT = 10.0  # in standard deviations; it bounds each step, so no rollout can blow up


@dataclass(frozen=True)
class BodyLayout:
    """A state is the robot's columns, and then those of each body in turn."""

    robot_size: int
    body_size: int
    action_size: int
    tool_column: int  # the first of the three that hold the position of the robot's tool
    body_column: int  # likewise for a body's position, counted within the body
    contact_distance: float

    @classmethod
    def of(cls, schema: Schema) -> Self:
        bodies, names = schema.interchangeable, [field.name for field in schema.fields]
        owned = [name for body in bodies for name in body]
        links = [
            o for o in schema.offsets if bodies and o.of in bodies[0] and o.origin not in owned
        ]
        if not links or names[-len(owned) :] != owned or _width(schema, links[0].of) != 3:
            raise InputError(
                "the objects model needs a schema that ends with interchangeable bodies, and has "
                "an offset from a 3-D position of the robot to each"
            )
        first, link = schema.columns(owned[0]).start, links[0]
        tool, position = schema.columns(link.origin).start, schema.columns(link.of).start
        size = (schema.sizes[0] - first) // len(bodies)
        return cls(first, size, schema.action_size, tool, position - first, link.scale)

    def split(self, states: Any) -> tuple[Any, Any]:
        """[B, S] -> the robot [B, robot_size] and the bodies [B, N, body_size]."""
        count = (states.shape[1] - self.robot_size) // self.body_size
        bodies = states[:, self.robot_size :].reshape(len(states), count, self.body_size)
        return states[:, : self.robot_size], bodies


def _width(schema: Schema, name: str) -> int:
    return schema.columns(name).stop - schema.columns(name).start


@dataclass(frozen=True)
class Widths:
    """Of the layers. Any that is not a positive whole number raises `InputError`."""

    robot: int = 128
    body: int = 96
    pair: int = 48

    def __post_init__(self) -> None:
        check_counts("the objects model", MAX_WIDTH, **vars(self))


class Network(nn.Module):
    widths: Widths

    @nn.compact
    def __call__(
        self,
        robot: jax.Array,
        action: jax.Array,
        bodies: jax.Array,
        offsets: jax.Array,
        present: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """Standardised [B, R], [B, A] and [B, N, D] -> the changes [B, R] and [B, N, D].

        `offsets` [B, N, 3] lead from the tool to each body, in contact distances, and `present`
        [B, N] is 0 for padding.
        """
        widths, count = self.widths, bodies.shape[1]
        robot, bodies = (part.clip(-MAX_INPUT, MAX_INPUT) for part in (robot, bodies))
        arm = silu(dense(widths.robot, "robot_input")(jnp.concatenate([robot, action], axis=-1)))
        body = dense(widths.body, "body_input")(jnp.concatenate([bodies, _near(offsets)], axis=-1))
        touch = _influence(offsets) * present[..., None]
        body = silu(body + dense(widths.body, "robot_to_body")(arm)[:, None])
        if count > 1 or self.is_initializing():
            others = [np.delete(np.arange(count), index) for index in range(count)]

            def of_others(values: jax.Array) -> jax.Array:
                """[B, N, ...] -> [B, N, N - 1, ...]. Slices differentiate faster than a gather."""
                rows = [jnp.stack([values[:, j] for j in js], axis=1) for js in others]
                return jnp.stack(rows, axis=1)

            apart = of_others(offsets) - offsets[:, :, None]
            own, other = jnp.split(dense(2 * widths.pair, "body_to_pair")(body), 2, axis=-1)
            pair = dense(widths.pair, "pair_input")(_near(apart)) + own[:, :, None]
            pair = silu(dense(widths.pair, "pair_hidden")(silu(pair + of_others(other))))
            contacts = (pair * _influence(apart) * of_others(present)[..., None]).sum(axis=2)
        else:
            contacts = jnp.zeros((*body.shape[:2], widths.pair), jnp.float32)
        body += dense(widths.body, "pair_to_body")(contacts)
        body += GatedLayer(widths.body, name="body_gated")(rms_norm(body))
        arm += dense(widths.robot, "body_to_robot")((body * touch).sum(axis=1))
        arm += GatedLayer(widths.robot, name="robot_gated")(rms_norm(arm))
        # A held body moves as the tool does, so its last layer sees the robot's result.
        carried = touch * dense(widths.body, "result_to_body")(arm)[:, None]
        body = silu(dense(widths.body, "body_gate")(rms_norm(body))) * (body + carried)
        arm += silu(dense(widths.robot, "robot_hidden")(arm))
        robot_change = dense(robot.shape[-1], "robot_output")(arm)
        return robot_change, dense(bodies.shape[-1], "body_output")(body)


def _near(offsets: jax.Array) -> jax.Array:
    """[..., 3] -> [..., 6], finely and coarsely. Both level off, since far is simply far."""
    return jnp.concatenate([2 * jnp.tanh(offsets), 2 * jnp.tanh(offsets / 4)], axis=-1)


def _influence(offsets: jax.Array) -> jax.Array:
    return jnp.exp(-jnp.square(offsets / REACH).sum(axis=-1, keepdims=True))


def init_params(seed: int, layout: BodyLayout, widths: Widths) -> dict[str, Any]:
    shapes = (layout.robot_size,), (layout.action_size,), (2, layout.body_size), (2, 3), (2,)
    inputs = [np.zeros((1, *shape), np.float32) for shape in shapes]
    return draw_params(lambda key: Network(widths).init(key, *inputs), seed)


@model_family
@dataclass(frozen=True, eq=False)
class ObjectModel(WorldModel):
    """The carry is the raw state, [B, S]."""

    params: dict[str, Any]
    # Means and standard deviations of the robot, one body and the action, side by side.
    standardizer: Normalizer
    gain: Any  # [robot_size + body_size] the usual size of a step
    layout: BodyLayout = field(metadata={"static": True})
    bodies: int = field(metadata={"static": True})
    widths: Widths = field(default=Widths(), metadata={"static": True})

    @property
    def sizes(self) -> tuple[int, int]:
        layout = self.layout
        return layout.robot_size + self.bodies * layout.body_size, layout.action_size

    def for_environment(self, name: str | None, state_size: int) -> Self:
        count, rest = divmod(state_size - self.layout.robot_size, self.layout.body_size)
        return self if rest or count < 1 else replace(self, bodies=count)

    def for_data(self, name: str, schema: Schema) -> Self:
        """Only the schema can say that columns are bodies: a puzzle has the width of four cubes."""
        if not schema.interchangeable or BodyLayout.of(schema) != self.layout:
            raise InputError(
                f"the schema of {name} does not name the robot and the bodies that this objects "
                "model knows; if the data is from a cube task, name the task"
            )
        return super().for_data(name, schema)

    def start(self, states: jax.Array, actions: jax.Array) -> Carry:
        return states[:, -1]

    def step(self, carry: Carry, action: jax.Array, noise: jax.Array) -> tuple[Carry, Prediction]:
        state = self.advance(carry, action, jnp.ones((len(carry), self.bodies), jnp.float32))
        return state, Prediction(state)

    def advance(self, state: jax.Array, action: jax.Array, present: jax.Array) -> jax.Array:
        """Raw [B, S] and [B, A], and which bodies are there [B, N] -> raw [B, S]."""
        layout = self.layout
        robot, bodies = layout.split(state)
        cuts = [layout.robot_size, layout.robot_size + layout.body_size]
        scalers = map(Normalizer, *(jnp.split(part, cuts) for part in self.standardizer))
        of_robot, of_body, of_action = scalers
        tool = robot[:, None, layout.tool_column : layout.tool_column + 3]
        offsets = bodies[..., layout.body_column : layout.body_column + 3] - tool
        changes: Any = Network(self.widths).apply(
            {"params": self.params},
            of_robot.normalize(robot),
            of_action.normalize(action),
            of_body.normalize(bodies),
            offsets / layout.contact_distance,
            present,
        )
        moves = changes[1] * self.gain[cuts[0] :] * present[..., None]
        flat = moves.reshape(len(state), state.shape[1] - cuts[0])
        return state + jnp.concatenate([changes[0] * self.gain[: cuts[0]], flat], axis=1)
