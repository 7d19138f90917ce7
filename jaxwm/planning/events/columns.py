"""What can be told of an observation's columns without knowing their order, units or signs."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter1d

NO_EVENTS = (
    "the data has no sparse events: {}. The event planner needs things that rest most of the time "
    "and change when the agent touches them; see docs/events.md"
)
_SAMPLE = 20_000  # rows that are enough for any statistic here
_OFF_CIRCLE = 0.06  # of the radius, for all but one row in twenty
_SECTORS, _ARC = 24, 5  # an angle visits this many neighbouring sectors of the circle


class Readout(NamedTuple):
    """Some columns of an observation, shifted and rescaled. The three arrays share a shape."""

    columns: np.ndarray
    scale: np.ndarray  # 0 makes an entry constant
    offset: np.ndarray

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """[..., S] -> [..., *shape]."""
        return (states[..., self.columns] * self.scale + self.offset).astype(np.float32)

    @classmethod
    def constant(cls, values: np.ndarray) -> "Readout":
        return cls(np.zeros(values.shape, int), np.zeros(values.shape), values.astype(float))

    @classmethod
    def stack(cls, parts: "list[Readout]", shape: tuple[int, ...]) -> "Readout":
        """N readouts of one `shape` -> one of shape [N, *shape]. N may be 0."""
        fields = ([part[index] for part in parts] for index in range(3))
        arrays: list[np.ndarray] = [
            np.array(field, kind) for field, kind in zip(fields, (int, float, float), strict=True)
        ]
        return cls(*(array.reshape(len(parts), *shape) for array in arrays))


def thinned(rows: np.ndarray) -> np.ndarray:
    """Evenly spaced rows of [N, ...], no more than a statistic needs."""
    return rows[:: max(1, -(-len(rows) // _SAMPLE))]


def spread(values: np.ndarray) -> np.ndarray:
    """[N, ...] -> [...] the standard deviation that the middle half of the values suggests."""
    return np.asarray(1.48 * np.median(np.abs(values - np.median(values, axis=0)), axis=0))


def robust_fit(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A linear fit of targets [N, T] on inputs [N, I] that outliers barely move.

    Returns the coefficients [I + 1, T], the constant's last, and the residuals [N, T].
    """
    centre = inputs.mean(axis=0)
    design = np.column_stack([inputs - centre, np.ones(len(inputs))])
    weights = np.ones((len(inputs), 1))
    for _ in range(8):
        coefficients = np.linalg.lstsq(design * weights, targets * weights, rcond=None)[0]
        residuals = targets - design @ coefficients
        sizes = np.linalg.norm(residuals, axis=1, keepdims=True)
        weights = 1 / np.hypot(1, sizes / (2 * np.median(sizes) + 1e-12))
    coefficients[-1] -= centre @ coefficients[:-1]
    return coefficients, residuals


def find_angles(states: np.ndarray, columns: np.ndarray) -> list[Readout]:
    """The pairs among `columns` that go along a circle, as readouts [2] of unit radius."""
    sample = thinned(states)[:, columns].astype(float)
    mean, deviation = sample.mean(axis=0), sample.std(axis=0)
    standard = (sample - mean) / np.where(deviation > 0, deviation, np.inf)
    # In other units the circle is an ellipse, a x^2 + b y^2 + c x + d y = 1. All pairs fit at once.
    terms = np.column_stack([standard**2, standard])
    pairs = np.column_stack(np.triu_indices(len(columns), 1))
    own = np.column_stack([pairs, pairs + len(columns)])
    products, means = (
        (terms.T @ terms / len(terms))[own[:, :, None], own[:, None]],
        terms.mean(axis=0)[own],
    )
    fits = np.linalg.solve(products + 1e-9 * np.eye(4), means[..., None])[..., 0]
    likely = ((fits * means).sum(axis=1) > 0.9) & (fits[:, :2] > 0.01).all(axis=1)
    angles = []
    for pair, (squares, linear) in zip(pairs[likely], fits[likely].reshape(-1, 2, 2), strict=True):
        centre = -linear / (2 * squares)
        scale = np.sqrt(squares / (1 + squares @ centre**2))
        points = as_complex((standard[:, pair] - centre) * scale)
        visits, _ = np.histogram(np.angle(points), _SECTORS, (-np.pi, np.pi))
        # The four corners that two switches make lie on an ellipse too, but along no arc of it.
        along_arc = minimum_filter1d(visits > 0.01 * len(points), _ARC, mode="wrap").any()
        if along_arc and np.quantile(np.abs(np.abs(points) - 1), 0.95) < _OFF_CIRCLE:
            offset = -(mean[pair] / deviation[pair] + centre) * scale
            angles.append(Readout(columns[pair], scale / deviation[pair], offset))
    return angles


def as_complex(pairs: np.ndarray) -> np.ndarray:
    """[..., 2] -> [...]."""
    return pairs[..., 0] + 1j * pairs[..., 1]


def heading(pairs: np.ndarray) -> np.ndarray:
    """[..., 2] -> [...] complex numbers of size 1."""
    points = as_complex(pairs)
    return points / (np.abs(points) + 1e-9)


def correlation(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """[N, I] and [N, J] -> [I, J]; 0 for a constant column."""
    centred = (part - part.mean(axis=0) for part in (these, those))
    a, b = (part / (np.linalg.norm(part, axis=0) + 1e-300) for part in centred)
    return np.asarray(a.T @ b)
