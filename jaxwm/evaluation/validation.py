"""The quick scores by which training picks its best model."""

import functools
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxwm.data.dataset import Dataset
from jaxwm.evaluation.metrics import summarize
from jaxwm.evaluation.scoring import HORIZON, Windows, score_windows
from jaxwm.models.base import WorldModel
from jaxwm.models.unchanged import Unchanged

SELECT_BY = "rollout_nmse"
ROLLOUT_WINDOWS = 4096
Validator = Callable[[WorldModel], dict[str, Any]]


def make_validator(datasets: Sequence[Dataset], mesh: Mesh) -> Validator:
    """Each dataset is scored with its own normaliser. Over several, a figure is their mean."""
    validators = {dataset.name: _dataset_validator(dataset, mesh) for dataset in datasets}

    def validate(model: WorldModel) -> dict[str, Any]:
        parts = {name: validator(model) for name, validator in validators.items()}
        first, *others = records = list(parts.values())
        if not others:
            return first
        combine: dict[str, Any] = {"diverged_windows": sum, "windows": sum, "horizon": max}
        merged = {key: combine.get(key, fmean)([part[key] for part in records]) for key in first}
        return merged | {"environments": parts}

    return validate


def _dataset_validator(dataset: Dataset, mesh: Mesh) -> Validator:
    data, schema, normalizer = dataset.val, dataset.schema, dataset.train.state_normalizer
    transitions = Windows.of(data, schema, 1)
    windows = Windows.of(data, schema, HORIZON, ROLLOUT_WINDOWS)

    def errors(model: WorldModel) -> tuple[float, np.ndarray]:
        one_step = score_windows(model, transitions, normalizer, mesh).by_window
        return float(one_step.mean()), score_windows(model, windows, normalizer, mesh).by_window

    baseline = functools.cache(lambda: errors(Unchanged(data.sizes)))

    def validate(model: WorldModel) -> dict[str, Any]:
        one_step, by_window = errors(model.for_data(dataset.name, data.sizes[0]))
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
