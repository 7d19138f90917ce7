import jax
import numpy as np
import pytest

from jaxwm.data.geometry import difference, unwrapped, wrapped
from jaxwm.data.schema import Angle, Geometry

GEOMETRY = Geometry((Angle(1, 360.0, -180.0),), ((2, 3, 4, 5),))


def turning(rows=200):
    """Continuous rows [rows, 6], and the same as a logger writes them."""
    turn = np.linspace(0, 15, rows)
    axis = np.array([2, 3, 6]) / 7
    smooth = np.column_stack(
        [100 * turn, np.degrees(turn), np.cos(turn / 2), np.sin(turn / 2)[:, None] * axis]
    )
    logged = smooth.copy()
    logged[:, 1] = (logged[:, 1] + 180) % 360 - 180
    logged[:, 2:] *= np.sign(logged[:, 2:3])
    return smooth, logged


@pytest.mark.parametrize("run", [lambda f: f, lambda f: jax.jit(f, static_argnames="geometry")])
def test_wraps_and_sign_flips_make_no_difference(run):
    smooth, logged = (np.float32(rows) for rows in turning())
    np.testing.assert_allclose(
        run(unwrapped)(logged[None], geometry=GEOMETRY)[0], smooth, atol=1e-3
    )
    steps = run(difference)(logged[1:], smooth[:-1], geometry=GEOMETRY)
    np.testing.assert_allclose(steps, np.diff(smooth, axis=0), atol=1e-3)
    again = run(wrapped)(smooth * np.float32([1, 1, 3, 3, 3, 3]), geometry=GEOMETRY)
    np.testing.assert_allclose(again[:, :2], logged[:, :2], atol=1e-3)
    np.testing.assert_allclose(again[:, 2:], smooth[:, 2:], atol=1e-6)
    assert steps.dtype == again.dtype == np.float32
