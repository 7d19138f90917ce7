"""Draw the windows that the model gets wrong more often than the easy ones.

Most logged steps are free motion, which is learned early; the drift comes from rare contacts.
"""

import numpy as np
from jax.sharding import Mesh

from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.evaluation.scoring import Windows, score_windows
from jaxwm.models.mlp import MlpModel

PROBE_HORIZON = 30
PROBE_WINDOWS = 2**16
MAX_WEIGHT = 20.0  # times the mean, so that nothing unpredictable takes over the batches
TIPPED_WEIGHT = 0.2  # a tipped body's heading is noise, which no amount of training removes
_COPIES = 4  # table entries per window, on average


def row_errors(model: MlpModel, data: Trajectories, schema: Schema, mesh: Mesh) -> np.ndarray:
    """[N] root of the NMSE of short rollouts around each row; typical where a body is tipped."""
    limit = min(PROBE_WINDOWS, -(-data.transitions // (PROBE_HORIZON // 2)))
    probes = Windows.of(data, schema, PROBE_HORIZON, limit)
    scores = score_windows(model, probes, model.state_normalizer.scale, mesh)
    errors = np.sqrt(scores.by_window.clip(1e-12, 1))
    errors = np.where(probes.upright, errors, np.median(errors))
    return np.interp(np.arange(len(data.states)), probes.starts + probes.horizon / 2, errors)


def weighted_starts(windows: Windows, errors: np.ndarray | None, hard_share: float) -> np.ndarray:
    """The windows' starts, repeated so that a uniform draw from them is the weighted draw.

    About `hard_share` of the draws follow the row `errors` [N], and the rest are even.
    """
    weights = np.where(windows.upright, 1, TIPPED_WEIGHT)
    if errors is not None:
        before = np.concatenate([[0], np.cumsum(errors)])
        hardness = (before[windows.starts + windows.horizon] - before[windows.starts]) ** 1.5
        hardness = np.minimum(hardness, MAX_WEIGHT * hardness.mean())
        weights *= 1 - hard_share + hard_share * hardness / hardness.mean()
    edges = np.round(np.cumsum(weights * _COPIES / weights.mean())).astype(int)
    return np.repeat(windows.starts, np.diff(edges, prepend=0))
