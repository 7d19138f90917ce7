"""Recognise training rows in any file, however that file was cut into episodes.

Every short stretch of rows has a hash, and the lowest hashes are a dataset's landmarks. Which
stretches those are depends on their contents alone, so other data that holds them finds them too.
"""

from collections.abc import Sequence

import numpy as np

from jaxwm.data.log import BLOCK_ROWS
from jaxwm.data.trajectories import Trajectories

_KEPT = 1024
_STRETCH = 16  # rows; shorter ones repeat by chance in a log of few values
_SEEN_SHARE = 0.2  # of an episode's own landmarks; a shared idle start stays below it


def landmarks_of(data: Trajectories, earlier: Sequence[int] = ()) -> list[int]:
    """The lowest hashes among those of `data` and the `earlier` ones."""
    hashes = np.concatenate([_stretches(data)[1], np.array(earlier, np.uint64)])
    if len(hashes) > (enough := 64 * _KEPT):
        hashes = np.partition(hashes, enough)[:enough]
    return list(np.unique(hashes)[:_KEPT].tolist())


def episodes_with(landmarks: Sequence[int], data: Trajectories) -> np.ndarray:
    """[E] bool: whether a good part of each episode lies in the data that has these landmarks."""
    if not landmarks:
        return np.zeros(data.episodes, bool)
    known, (starts, hashes) = np.array(landmarks, np.uint64), _stretches(data)
    low = hashes <= known.max()
    pairs = np.stack([data.episode_of(starts[low]).astype(np.uint64), hashes[low]])
    episodes, hashes = np.unique(pairs, axis=1)
    own, found = (
        np.bincount(episodes.astype(int), weights, data.episodes)
        for weights in (None, np.isin(hashes, known))
    )
    return np.asarray((found >= 2) & (found >= _SEEN_SHARE * own))


def _stretches(data: Trajectories) -> tuple[np.ndarray, np.ndarray]:
    """The first row [W] and the hash [W] of every stretch inside an episode."""
    starts, rows = data.window_starts(_STRETCH), np.empty(len(data.states), np.uint64)
    for first in range(0, len(rows), BLOCK_ROWS):
        block = slice(first, first + BLOCK_ROWS)
        values = np.hstack([data.states[block], data.actions[block]]).astype(np.float32)
        rows[block] = _mixed(values.view(np.uint32) @ _factors(values.shape[1]))
    sums = np.zeros(max(0, len(rows) - _STRETCH), np.uint64)
    for lag, factor in enumerate(_factors(_STRETCH)):
        sums += rows[lag : lag + len(sums)] * factor
    return starts, _mixed(sums[starts])


def _factors(count: int) -> np.ndarray:
    return _mixed(np.arange(1, count + 1, dtype=np.uint64)) | np.uint64(1)


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's last step. Exports hold its results, so it must never change."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)
