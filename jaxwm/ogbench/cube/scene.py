"""The geometry of a cube observation. Lengths are in its own units, which are decimetres."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.ogbench.cube.layout import MAX_UPRIGHT_TILT, cube_schema
from jaxwm.ogbench.tasks import TASKS

EDGE = 0.4  # of a cube
_SCHEMA = cube_schema(TASKS["cube-single"])
EFFECTOR = _SCHEMA.columns("effector.position")
EFFECTOR_YAW = _SCHEMA.columns("effector.yaw")
CLOSURE = _SCHEMA.columns("gripper.opening").start  # 0 when open, and 3 when shut
CONTACT = _SCHEMA.columns("gripper.contact").start
_ROBOT = _SCHEMA.columns("cube0.position").start
_CUBE = _SCHEMA.sizes[0] - _ROBOT
# Places on the table, inside the area where the play data puts cubes.
_SPOTS = np.array(
    [(x, y, EDGE / 2) for x in np.linspace(-1, 1, 5) for y in np.linspace(-2.6, 2.6, 11)],
    np.float32,
)
_CLEARANCE = 1.1  # between centres, which leaves room for the open fingers


def cubes(state: Any) -> Any:
    """[..., S] -> [..., N, 9]: position, quaternion, and cosine and sine of the yaw."""
    return state[..., _ROBOT:].reshape(*state.shape[:-1], -1, _CUBE)


def positions(state: Any) -> Any:
    """[..., S] -> [..., N, 3]."""
    return cubes(state)[..., :3]


def is_tipped(cube: Any) -> Any:
    """[..., 9] -> [...]."""
    return cube[..., 4] ** 2 + cube[..., 5] ** 2 >= MAX_UPRIGHT_TILT


def quarter_heading(cube: jax.Array) -> jax.Array:
    """[..., 9] -> `exp(4i * yaw)`, which is the same whichever face the cube lies on."""
    w, x, y, z = jnp.moveaxis(cube[..., 3:7], -1, 0)
    shadows = (  # of the cube's three axes on the table
        jax.lax.complex(w * w + x * x - y * y - z * z, 2 * (x * y + w * z)),
        jax.lax.complex(2 * (x * y - w * z), w * w - x * x + y * y - z * z),
        jax.lax.complex(2 * (x * z + w * y), 2 * (y * z - w * x)),
    )
    total = sum(shadow**4 for shadow in shadows)
    return total / (jnp.abs(total) + 1e-6)


def stood_up(state: jax.Array) -> jax.Array:
    """[S] -> the same scene, with a tipped cube described as the upright one that it looks like.

    A model knows upright cubes far better, and the yaw of a tipped one is noise.
    """
    each = cubes(state)
    yaw, zero = jnp.angle(quarter_heading(each)) / 4, jnp.zeros(len(each), state.dtype)
    turn = [jnp.cos(yaw / 2), zero, zero, jnp.sin(yaw / 2), jnp.cos(yaw), jnp.sin(yaw)]
    upright = jnp.concatenate([each[:, :3], jnp.stack(turn, axis=1)], axis=1)
    return state.at[_ROBOT:].set(jnp.where(is_tipped(each)[:, None], upright, each).ravel())


def parking_spot(places: jax.Array, goals: jax.Array, cube: Any) -> jax.Array:
    """The spot [3] nearest to a cube that is clear of all cubes [N, 3] and goals [N, 3]."""
    taken = jnp.concatenate([places, goals])[:, :2]
    room = jnp.linalg.norm(_SPOTS[:, None, :2] - taken, axis=2).min(axis=1)
    way = jnp.linalg.norm(_SPOTS - places[cube], axis=1)
    return jnp.asarray(_SPOTS)[jnp.argmin(way + 100 * jax.nn.relu(_CLEARANCE - room))]
