"""The quick scores by which training picks its best model."""

import functools
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxwm.data.dataset import Dataset
from jaxwm.evaluation.metrics import mean_of, summarize
from jaxwm.evaluation.scoring import HORIZON, Windows, score_windows
from jaxwm.evaluation.still import still_columns
from jaxwm.models.base import WorldModel
from jaxwm.models.unchanged import Unchanged

SELECT_BY = "rollout_nmse"
ROLLOUT_WINDOWS = 4096  # of up to HORIZON steps; longer ones are fewer
_OWN_TRANSITIONS = 16_384  # of a user's data, which may have millions
Validator = Callable[[WorldModel], dict[str, Any]]


def make_validator(
    datasets: Sequence[Dataset], mesh: Mesh, context: int = 1, horizon: int = HORIZON
) -> Validator:
    """A function that scores a model on free runs of `horizon` steps, after `context` rows.

    Each dataset is scored with its own normaliser. Over several, a figure is their mean. Short
    episodes shorten the runs, and the cost is bounded however large the validation split is.
    """
    validators = {data.name: _dataset_validator(data, mesh, context, horizon) for data in datasets}

    def validate(model: WorldModel) -> dict[str, Any]:
        parts = {name: validator(model) for name, validator in validators.items()}
        first, *others = records = list(parts.values())
        if not others:
            return first
        combine: dict[str, Any] = {"diverged_windows": sum, "windows": sum, "horizon": max}
        shared = [key for key in first if all(key in part for part in others)]
        merged = {key: combine.get(key, fmean)([part[key] for part in records]) for key in shared}
        return merged | {"environments": parts}

    return validate


def _dataset_validator(dataset: Dataset, mesh: Mesh, context: int, horizon: int) -> Validator:
    data, schema, normalizer = dataset.val, dataset.schema, dataset.normalizers[0]
    own = dataset.unit_free
    transitions = Windows.of(data, schema, 1, _OWN_TRANSITIONS if own else None, context=context)
    count = max(8, ROLLOUT_WINDOWS * HORIZON // max(HORIZON, data.fit_horizon(horizon)))
    windows = Windows.of(data, schema, horizon, count, context=context, subset=dataset.subset)
    still = still_columns(schema.geometry, data, dataset.train) if own else ()
    score = functools.partial(score_windows, normalizer=normalizer, mesh=mesh, ignored=still)

    def errors(model: WorldModel) -> tuple[float, np.ndarray]:
        return float(score(model, transitions).by_window.mean()), score(model, windows).by_window

    baseline = functools.cache(lambda: errors(Unchanged(data.sizes)))

    def validate(model: WorldModel) -> dict[str, Any]:
        one_step, by_window = errors(model.for_data(dataset.name, schema))
        rollout = summarize(by_window)
        subsets = [dataset.subset.name] if dataset.subset else []
        return {
            "one_step_nmse": one_step,
            SELECT_BY: rollout["mean"],
            "rollout_median": rollout["median"],
            **{f"rollout_{name}_nmse": mean_of(by_window[windows.inside]) for name in subsets},
            "diverged_windows": rollout["diverged"],
            "windows": len(by_window),
            "horizon": windows.horizon,
            "unchanged_one_step_nmse": baseline()[0],
            "unchanged_rollout_nmse": float(baseline()[1].mean()),
        }

    return validate
