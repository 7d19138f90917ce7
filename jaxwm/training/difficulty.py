"""Draw the windows that the model gets wrong more often than the easy ones.

Most logged steps are free motion, which is learned early; the drift comes from rare contacts.
"""

from dataclasses import replace

import numpy as np
from jax.sharding import Mesh

from jaxwm.data.dataset import Dataset
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.evaluation.scoring import Windows, score_windows
from jaxwm.models.base import WorldModel

MAX_ERROR = 0.035  # root NMSE of a step; the cap keeps the unpredictable from taking over
_COPIES = 4  # table entries per window, on average


def row_errors(model: WorldModel, dataset: Dataset, mesh: Mesh) -> np.ndarray:
    """[N] root NMSE of the step from each row, over the poses if the schema names any.

    Other columns, such as contact flags, are mostly wrong where nothing can be learned.
    """
    data, schema = dataset.train, dataset.schema
    model = model.for_data(dataset.name, schema).for_mean()
    poses = [field.kind in ("position", "heading", "quaternion") for field in schema.fields]
    counted = np.repeat(poses, [field.size for field in schema.fields]) | (not any(poses))
    offset, scale = dataset.normalizers[0]
    poses_only = Normalizer(offset, np.where(counted, scale, np.inf))
    steps = Windows.of(data, replace(Schema.plain(*data.sizes), geometry=schema.geometry), 1)
    errors = np.zeros(len(data.states))
    errors[steps.starts] = score_windows(model, steps, poses_only, mesh).by_window
    if dataset.subset:
        errors[~dataset.subset.contains(data.states)] = np.median(errors)
    if data.measured is not None:  # a row that was filled in has nothing to teach
        errors[~(data.measured & np.roll(data.measured, -1))] = np.nanmedian(errors)
    return np.sqrt(errors).clip(1e-9, MAX_ERROR)


def weighted_starts(windows: Windows, errors: np.ndarray | None, hard_share: float) -> np.ndarray:
    """The windows' starts, repeated so that a uniform draw from them is the weighted draw.

    About `hard_share` of the draws follow the row `errors` [N], and the rest are even. They follow
    the root of a window's error: any closer, and the model memorises the hardest windows.
    """
    weights = np.where(windows.inside, 1, windows.subset.outside_weight if windows.subset else 1.0)
    if errors is not None:
        before = np.concatenate([[0], np.cumsum(errors)])
        hardness = np.sqrt(before[windows.starts + windows.horizon] - before[windows.starts])
        weights *= 1 - hard_share + hard_share * hardness / hardness.mean()
    edges = np.round(np.cumsum(weights * _COPIES / weights.mean())).astype(int)
    return np.repeat(windows.starts, np.diff(edges, prepend=0))
