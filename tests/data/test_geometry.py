import math
from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxwm
from jaxwm.data.canonical import Environments
from jaxwm.data.geometry import difference, unwrapped, wrapped
from jaxwm.data.schema import Angle, Geometry
from tests.data.systems import oscillator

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


def rotor(seed=0):
    """The continuous angle of a driven rotor, and its speed."""
    speeds = 2 * oscillator(1, 3000, seed, hold=20)[0][0, :, 0] + 0.5
    return np.cumsum(0.1 * speeds), speeds


def geometry_of(*columns, **options):
    return jaxwm.load_arrays({"observations": np.column_stack(columns)}, **options).schema.geometry


@pytest.mark.parametrize(
    ("period", "low"), [(math.tau, -math.pi), (math.tau, 0), (360, -180), (4096, 0), (0.37, 51)]
)
@pytest.mark.parametrize("noise", [0, 0.003])
def test_an_angle_is_found_in_any_unit_and_is_no_reset(period, low, noise):
    angle, speed = rotor()
    angle = (angle + np.random.default_rng(0).normal(0, noise, len(angle))) / math.tau
    states = np.column_stack([speed, angle % 1 * period + low])
    data = jaxwm.load_arrays({"observations": states}, {"observations": states})
    (found,) = data.schema.geometry.angles
    assert (found.column, found.period) == (1, pytest.approx(period, rel=1e-3))
    assert found.low == pytest.approx(low, abs=2e-3 * period)
    np.testing.assert_allclose(data.train.states, states, rtol=1e-6, atol=1e-6)
    assert data.train.episodes == 1 and len(data.notes) == 1


def test_what_only_resembles_an_angle_or_a_quaternion():
    angle, speed = rotor()
    zeros, choice = 0 * angle, np.eye(4)[(angle // 3).astype(int) % 4]
    assert geometry_of(np.cos(angle), np.sin(angle), zeros, zeros) == Geometry()
    assert geometry_of(speed, choice, np.sign(speed), np.round(speed)) == Geometry()
    assert (
        geometry_of(speed, np.random.default_rng(0).uniform(-math.pi, math.pi, 3001)) == Geometry()
    )


def test_a_gap_at_a_wrap_or_a_sign_flip_is_bridged_the_short_way():
    smooth, logged = turning(600)
    flips = np.flatnonzero(np.abs(np.diff(logged[:, 1])) > 180)[:1]
    broken = logged.copy()
    broken[flips], broken[flips + 1, 3] = np.nan, np.nan
    data = jaxwm.load_arrays({"observations": broken}, {"observations": logged})
    assert data.schema.geometry == GEOMETRY and data.train.episodes == 1
    np.testing.assert_allclose(
        difference(data.train.states, np.float32(smooth), GEOMETRY), 0, atol=2e-3
    )
    assert np.abs(data.train.states[:, 1]).max() <= 180
    np.testing.assert_array_equal(
        data.train.states[data.train.measured], np.float32(logged)[data.train.measured]
    )


def test_the_user_overrules():
    logged = turning(600)[1]
    assert geometry_of(logged, angles="none", quaternions="none") == Geometry()
    chosen = geometry_of(logged, angles=["observations[0]=2000"])
    assert chosen == Geometry((Angle(0, 2000.0, 0.0),), GEOMETRY.quaternions)
    for options, message in [
        ({"angles": "observations[0]"}, "period is unknown"),
        ({"angles": "heading"}, "no column 'heading'"),
        ({"quaternions": "observations[*]"}, "names 6 columns"),
        ({"quaternions": [f"observations[{n}]" for n in range(4)]}, "no unit quaternion"),
    ]:
        with pytest.raises(jaxwm.InputError, match=message):
            geometry_of(logged, **options)


def test_geometry_follows_its_columns_into_a_joint_schema():
    first = jaxwm.Schema([jaxwm.Field("x", 2), jaxwm.Field("yaw", 1)], 1)
    second = jaxwm.Schema([jaxwm.Field("yaw", 1)], 1, geometry=Geometry((Angle(0, 360.0, 0.0),)))
    assert Environments(("a", "b"), (first, second)).canonical.geometry.angles == (
        Angle(2, 360, 0),
    )
    with pytest.raises(jaxwm.InputError, match="need columns of the state"):
        replace(second, geometry=GEOMETRY)


def test_an_angle_that_trembles_about_its_seam():
    hanging = math.pi + 0.2 * rotor()[1] - 0.1
    assert geometry_of((hanging + math.pi) % math.tau - math.pi).angles == (
        Angle(0, math.tau, -math.pi),
    )
