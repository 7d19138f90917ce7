"""Summaries of per-window errors, and intervals from resampling whole episodes."""

import math
import warnings
from typing import Any

import numpy as np

DIVERGED_ABOVE = 1.0
RESAMPLES = 2000
PUBLISHED_WINDOWS = 32


def summarize(errors: np.ndarray) -> dict[str, Any]:
    """Figures for errors [W]. No window is dropped, so a mean may be infinite."""
    diverged = int((errors > DIVERGED_ABOVE).sum())
    return {
        "mean": float(errors.mean()),
        "median": float(np.median(errors)),
        "diverged": diverged,
        "diverged_share": diverged / len(errors),
    }


def mean_of(errors: np.ndarray) -> float:
    """NaN, and no warning, if there are none."""
    return float(errors.mean()) if len(errors) else math.nan


def resampled_means(errors: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """[RESAMPLES] means of errors [W] over episodes [W] drawn with replacement.

    Windows overlap, so only episodes are independent. The draws depend on `episodes` alone,
    which pairs the results of models scored on the same windows. One episode gives no interval.
    """
    _, index, counts = np.unique(episodes, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return np.full(RESAMPLES, np.nan)
    sums, generator = np.bincount(index, errors), np.random.default_rng(0)
    draws = (generator.integers(len(counts), size=len(counts)) for _ in range(RESAMPLES))
    return np.array([sums[draw].sum() / counts[draw].sum() for draw in draws])


def interval(samples: np.ndarray, coverage: float = 0.95) -> list[float]:
    """The central `coverage` of the samples. Its ends are samples, so they may be infinite."""
    tail = (1 - coverage) / 2
    return [float(end) for end in np.quantile(samples, [tail, 1 - tail], method="nearest")]


def small_sample_spread(errors: np.ndarray) -> list[float]:
    """5th and 95th percentile of the mean of 32 windows, the size of the published validation."""
    draws = np.random.default_rng(0).choice(errors, (RESAMPLES, PUBLISHED_WINDOWS))
    return interval(draws.mean(axis=1), 0.9)


def calibration(uncertainty: np.ndarray, errors: np.ndarray) -> dict[str, Any]:
    """How well a model's own uncertainty [W] foretells its errors [W]."""
    from scipy.stats import spearmanr

    uncertainty = np.where(np.isnan(uncertainty), np.inf, uncertainty)
    fifths = np.array_split(np.argsort(uncertainty), min(5, len(errors)))
    with warnings.catch_warnings(action="ignore"):  # constant values have no correlation
        correlation = float(spearmanr(uncertainty, errors).statistic)
    return {
        "rank_correlation": correlation,
        "by_fifth": [
            {
                "uncertainty": float(np.median(uncertainty[part])),
                "nmse": float(np.median(errors[part])),
            }
            for part in fifths
        ],
    }
