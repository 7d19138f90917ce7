"""Arithmetic on states in which angles wrap, and q and -q are one orientation.

Everything here takes raw states, as NumPy or JAX arrays, and works under `jit`.
"""

from typing import Any, TypeVar

import numpy as np

from jaxwm.arrays import namespace
from jaxwm.data.schema import Geometry

Array = TypeVar("Array", bound=Any)


def difference(a: Array, b: Array, geometry: Geometry) -> Array:
    """`a - b` [..., S] the short way round, so that `b + difference` means the same as `a`."""
    xp = namespace(a, b)
    if geometry.quaternions:
        a = xp.where(_spread(_dots(a, b, geometry) < 0, geometry, a.shape[-1]), -a, a)
    change = a - b
    return change - _whole_turns(change, geometry) if geometry.angles else change


def unwrapped(states: Array, geometry: Geometry) -> Array:
    """Rows [..., T, S] of one episode, continued from the first without wraps or sign flips."""
    xp = namespace(states)
    before = xp.concatenate([states[..., :1, :], states[..., :-1, :]], axis=-2)
    if geometry.angles:
        states = states - xp.cumsum(_whole_turns(states - before, geometry), axis=-2)
    if geometry.quaternions:
        flipped = xp.cumsum(_dots(states, before, geometry) < 0, axis=-2) % 2 == 1
        states = xp.where(_spread(flipped, geometry, states.shape[-1]), -states, states)
    return states


def wrapped(states: Array, geometry: Geometry) -> Array:
    """States [..., S] with each angle in its own range, and each quaternion of unit length."""
    xp, size = namespace(states), states.shape[-1]
    if geometry.angles:
        middles = np.zeros(size, states.dtype)
        for angle in geometry.angles:
            middles[angle.column] = angle.low + angle.period / 2
        states = states - _whole_turns(states - middles, geometry)
    if geometry.quaternions:
        squares = _spread(_dots(states, states, geometry), geometry, size)
        states = states / xp.sqrt(xp.where(squares > 0, squares, 1))
    return states


def _whole_turns(change: Any, geometry: Geometry) -> Any:
    """[..., S] the nearest multiple of each angle's period, and 0 in other columns."""
    xp, periods = namespace(change), np.zeros(change.shape[-1], change.dtype)
    for angle in geometry.angles:
        periods[angle.column] = angle.period
    turns = xp.where(periods > 0, change, 0) / np.where(periods > 0, periods, 1)
    return xp.round(turns) * periods


def _dots(a: Any, b: Any, geometry: Geometry) -> Any:
    """[..., Q] the scalar product of each quaternion of `a` with that of `b`."""
    columns = np.array(geometry.quaternions)
    return (a[..., columns] * b[..., columns]).sum(axis=-1)


def _spread(values: Any, geometry: Geometry, size: int) -> Any:
    """[..., Q] -> [..., S]: each quaternion's value in its four columns, and 0 in the others."""
    xp, owners = namespace(values), np.full(size, -1)
    for index, columns in enumerate(geometry.quaternions):
        owners[list(columns)] = index
    return xp.where(owners >= 0, values[..., owners], xp.zeros((), values.dtype))
