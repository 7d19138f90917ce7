"""Coordinates in which angles and orientations can be read and moved without a seam.

A point has the plain columns first, normalised; then the angles, in radians; then the quaternions.
A move has one number for each plain column and angle, and a rotation vector for each quaternion.
Everything here works on NumPy and JAX arrays alike.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from jaxwm.arrays import Array, namespace
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Geometry

_PAIRS = np.triu_indices(4)
# Where each entry of q * i, q * j and q * k comes from, and its sign. The second signs give i * q.
_TURNS = np.array([[1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]])
_SIGNS = np.array(
    [
        [[-1, 1, 1, -1], [-1, -1, 1, 1], [-1, 1, -1, 1]],
        [[-1, 1, -1, 1], [-1, 1, 1, -1], [-1, -1, 1, 1]],
    ],
    np.float32,
)


@dataclass(frozen=True)
class Layout:
    """Which of a state's columns is what."""

    read: tuple[int, ...]  # plain columns whose level the model sees
    unread: tuple[int, ...]  # and those of which it sees only the changes
    angles: tuple[int, ...]
    quaternions: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, size: int, geometry: Geometry, unread: tuple[int, ...] = ()) -> Self:
        angles = tuple(angle.column for angle in geometry.angles)
        taken = {*unread, *angles, *(column for each in geometry.quaternions for column in each)}
        read = tuple(column for column in range(size) if column not in taken)
        return cls(read, unread, angles, geometry.quaternions)

    @property
    def order(self) -> np.ndarray:
        """[S] the state's column for each entry of a point."""
        return np.array([*self.read, *self.unread, *self.angles, *sum(self.quaternions, ())])

    @property
    def plain(self) -> int:
        return len(self.read) + len(self.unread)

    @property
    def flat(self) -> int:
        """The entries that a move is simply added to."""
        return self.plain + len(self.angles)

    @property
    def move_size(self) -> int:
        return self.flat + 3 * len(self.quaternions)


class Chart(NamedTuple):
    """The arrays that go with a `Layout`."""

    offset: Array  # [S]; a point is the reordered normalised state, times `scale`, plus this
    scale: Array  # [S]
    signs: Array  # [Q, 3, 4] whether a quaternion turns about its own axes or about the world's

    @classmethod
    def of(cls, layout: Layout, geometry: Geometry, normalizer: Normalizer) -> Self:
        middle, half = (np.asarray(part, np.float64) for part in normalizer)
        offset, scale = np.zeros_like(half), np.ones_like(half)
        for angle in geometry.angles:  # its range becomes -pi to pi
            radians = 2 * np.pi / angle.period
            offset[angle.column] = (middle[angle.column] - angle.low) * radians - np.pi
            scale[angle.column] = half[angle.column] * radians
        for columns in map(list, geometry.quaternions):
            offset[columns], scale[columns] = middle[columns], half[columns]
        signs = _SIGNS[[0] * len(geometry.quaternions)]
        offset, scale = (part[layout.order].astype(np.float32) for part in (offset, scale))
        return cls(offset, scale, signs)

    def about_world_axes(self, chosen: np.ndarray) -> "Chart":
        """With the quaternions that are `chosen` [Q] turning about the other set of axes."""
        return self._replace(signs=_SIGNS[chosen.astype(int)])


def to_points(layout: Layout, chart: Chart, states: Array) -> Array:
    """Normalised states [..., S] -> points [..., S]."""
    return _with_unit_lengths(layout, states[..., layout.order] * chart.scale + chart.offset)


def to_states(layout: Layout, chart: Chart, points: Array) -> Array:
    """The inverse, with each angle in its own range and each quaternion of unit length."""
    xp, points = namespace(points), _with_unit_lengths(layout, points)
    plain, angles, rest = xp.split(points, [layout.plain, layout.flat], axis=-1)
    points = xp.concatenate([plain, _wrapped(angles), rest], axis=-1)
    return ((points - chart.offset) / chart.scale)[..., np.argsort(layout.order)]


def features(layout: Layout, points: Array) -> Array:
    """[..., S] -> what a model sees of them [..., F]. It is the same for q and -q."""
    xp, angles = namespace(points), points[..., layout.plain : layout.flat]
    parts = [points[..., : len(layout.read)], xp.cos(angles), xp.sin(angles)]
    parts += [q[..., _PAIRS[0]] * q[..., _PAIRS[1]] for q in _quaternions(layout, points)]
    joined: Array = xp.concatenate(parts, axis=-1)
    return joined


def moved(layout: Layout, chart: Chart, points: Array, moves: Array) -> Array:
    """Points [..., S] after moves [..., D]. Angles are left to run on past their range."""
    parts = [points[..., : layout.flat] + moves[..., : layout.flat]]
    for index, q in enumerate(_quaternions(layout, points)):
        turn = moves[..., layout.flat + 3 * index :][..., :3, None]
        parts.append(_unit(q + (turn * q[..., _TURNS] * chart.signs[index]).sum(axis=-2) / 2))
    joined: Array = namespace(points, moves).concatenate(parts, axis=-1)
    return joined


def move_between(layout: Layout, chart: Chart, before: Array, after: Array) -> Array:
    """The shortest move [..., D]. For a turn, its length is twice the sine of half the angle."""
    xp = namespace(before, after)
    plain, angles, _ = xp.split(after - before, [layout.plain, layout.flat], axis=-1)
    parts = [plain, _wrapped(angles)]
    pairs = zip(_quaternions(layout, before), _quaternions(layout, after), strict=True)
    for index, (q, later) in enumerate(pairs):
        later = xp.where((q * later).sum(axis=-1, keepdims=True) < 0, -later, later)
        parts.append(2 * (q[..., _TURNS] * chart.signs[index] * later[..., None, :]).sum(axis=-1))
    joined: Array = xp.concatenate(parts, axis=-1)
    return joined


def _quaternions(layout: Layout, points: Array) -> list[Array]:
    return [points[..., first : first + 4] for first in range(layout.flat, points.shape[-1], 4)]


def _with_unit_lengths(layout: Layout, points: Array) -> Array:
    parts = points[..., : layout.flat], *map(_unit, _quaternions(layout, points))
    joined: Array = namespace(points).concatenate(parts, axis=-1)
    return joined


def _unit(q: Array) -> Array:
    return q * ((q * q).sum(axis=-1, keepdims=True) + 1e-12) ** -0.5


def _wrapped(angles: Array) -> Array:
    # Subtracting whole turns leaves a small angle exact, where a remainder would round it.
    turns: Array = namespace(angles).round(angles / (2 * np.pi))
    return angles - 2 * np.pi * turns
