"""Episodes in a chart's coordinates, and the least squares that are fitted to them in NumPy."""

from dataclasses import dataclass

import numpy as np

from jaxwm.data.normalizer import Normalizer
from jaxwm.data.trajectories import Trajectories
from jaxwm.families.latent.chart import Chart, Layout, to_points

RIDGE = 1e-9  # of standardised inputs; it only settles columns that repeat each other


@dataclass(frozen=True, eq=False)
class Log:
    data: Trajectories
    normalizers: tuple[Normalizer, Normalizer]
    layout: Layout
    chart: Chart

    def windows(self, context: int, horizon: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `most` evenly spread windows: points and normalised actions [B, C + T, ...]."""
        starts = self.data.window_starts(context - 1 + horizon)
        # Irregular gaps, so that the windows cannot fall in step with a periodic input.
        chosen = np.random.default_rng(0).choice(starts, min(most, len(starts)), replace=False)
        rows = np.sort(chosen)[:, None] + np.arange(context + horizon)
        states, actions = (
            normalizer.normalize(part[rows].astype(np.float64))
            for normalizer, part in zip(
                self.normalizers, (self.data.states, self.data.actions), strict=True
            )
        )
        return np.asarray(to_points(self.layout, self.chart, states)), actions


def least_squares(
    inputs: np.ndarray, targets: np.ndarray, ridge: float = RIDGE
) -> dict[str, np.ndarray]:
    """[N, I] and [N, O] -> the "kernel" [I, O] and the "bias" [O]."""
    mean, spread = inputs.mean(axis=0), inputs.std(axis=0)
    spread = np.where(spread > 1e-9, spread, np.inf)
    rows = (inputs - mean) / spread
    gram = rows.T @ rows + ridge * len(rows) * np.eye(len(mean))
    kernel = np.linalg.solve(gram, rows.T @ (targets - targets.mean(axis=0))) / spread[:, None]
    return {"kernel": kernel, "bias": targets.mean(axis=0) - mean @ kernel}


def fitted(layer: dict[str, np.ndarray], inputs: np.ndarray) -> np.ndarray:
    return np.asarray(inputs @ layer["kernel"] + layer["bias"])


def rms(values: np.ndarray, axis: int | tuple[int, ...] = 0) -> np.ndarray:
    return np.asarray(np.sqrt(np.square(values).mean(axis=axis)))


def flat(values: np.ndarray) -> np.ndarray:
    """[B, T, D] -> [B, T * D], also where one of them is 0."""
    return values.reshape(len(values), values.shape[1] * values.shape[2])
