"""Summaries of per-window errors, and intervals from resampling episodes or blocks of time."""

import math
import warnings
from typing import Any

import numpy as np

DIVERGED_ABOVE = 1.0
RESAMPLES = 2000
PUBLISHED_WINDOWS = 32
_ENOUGH_EPISODES, _MOST_GROUPS = 10, 500
_SHORTEST_BLOCK = 50  # rows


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


def resampled_means(errors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """[RESAMPLES, ...] means of errors [W, ...] over their groups [W], drawn with replacement.

    Windows overlap, so only episodes or long blocks are independent. The draws depend on `groups`
    alone, which pairs the results of models scored on the same windows. One group gives NaN.
    """
    _, index, counts = np.unique(groups, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return np.full((RESAMPLES, *errors.shape[1:]), np.nan)
    sums, generator = np.zeros((len(counts), *errors.shape[1:])), np.random.default_rng(0)
    np.add.at(sums, index, errors)
    draws = (generator.integers(len(counts), size=len(counts)) for _ in range(RESAMPLES))
    return np.array([sums[draw].sum(axis=0) / counts[draw].sum() for draw in draws])


def independent_groups(bounds: np.ndarray, length: int) -> tuple[np.ndarray, str]:
    """What to resample on a user's data, which may be one recording, and what that is called.

    Of the episodes between `bounds` [E + 1], each row gets a group [N] for the window of `length`
    steps that begins there: its episode if there are enough, or else a long block of time.
    """
    lengths, total = np.diff(bounds), bounds[-1]
    episodes, starts = np.repeat(np.arange(len(lengths)), lengths), np.maximum(lengths - length, 1)
    if (lengths > length).sum() >= _ENOUGH_EPISODES and lengths.max() < total / 4:
        return episodes * min(len(lengths), _MOST_GROUPS) // len(lengths), "episodes"
    blocks = np.maximum(1, starts // max(2 * length, _SHORTEST_BLOCK, total // 40))
    place = np.minimum(np.arange(total) - bounds[episodes], starts[episodes] - 1)
    groups = (np.cumsum(blocks) - blocks)[episodes] + place * blocks[episodes] // starts[episodes]
    return groups, "episodes" if blocks.max() == 1 else "blocks of time"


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
