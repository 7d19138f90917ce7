"""The quick scores by which training picks its best model."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.evaluation.metrics import summarize
from jaxwm.evaluation.scoring import HORIZON, Windows, score_windows
from jaxwm.models.base import WorldModel
from jaxwm.models.unchanged import Unchanged

SELECT_BY = "rollout_nmse"
ROLLOUT_WINDOWS = 4096


def make_validator(
    data: Trajectories, schema: Schema, normalizer: Normalizer, mesh: Mesh
) -> Callable[[WorldModel], dict[str, Any]]:
    transitions = Windows.of(data, schema, 1)
    windows = Windows.of(data, schema, HORIZON, ROLLOUT_WINDOWS)

    def errors(model: WorldModel) -> tuple[float, np.ndarray]:
        one_step = score_windows(model, transitions, normalizer, mesh).by_window
        return float(one_step.mean()), score_windows(model, windows, normalizer, mesh).by_window

    baseline = functools.cache(lambda: errors(Unchanged(data.sizes)))

    def validate(model: WorldModel) -> dict[str, Any]:
        one_step, by_window = errors(model)
        rollout = summarize(by_window, windows.upright)
        return {
            "one_step_nmse": one_step,
            SELECT_BY: rollout["mean"],
            "rollout_median": rollout["median"],
            "rollout_upright_nmse": rollout["upright_mean"],
            "diverged_windows": rollout["diverged"],
            "windows": len(by_window),
            "horizon": windows.horizon,
            "unchanged_one_step_nmse": baseline()[0],
            "unchanged_rollout_nmse": float(baseline()[1].mean()),
        }

    return validate
