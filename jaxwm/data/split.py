"""Hold out about a tenth of the transitions, with no window and no repeat on both sides."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from jaxwm.data.dataset import Dataset
from jaxwm.data.log import rows_joined
from jaxwm.data.schema import Geometry, Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError

_SHARE, _LEAST, _MOST = 0.1, 0.07, 0.15
_STRETCH, _MOST_STRETCHES = 500, 4  # long free runs need long stretches


def hold_out(data: Trajectories, spread: bool = False) -> tuple[Trajectories, Trajectories]:
    """The training and the validation part of `data`.

    Whole episodes are held out if some make about a tenth: the last ones or, with `spread`, evenly
    spaced ones. Otherwise the longest episodes are split in time.

    Raises:
        InputError: if there are too few transitions for both parts.
    """
    kinds = _first_copies(data)
    distinct = np.unique(kinds)
    weights = np.bincount(kinds, data.episode_steps)[distinct]
    held = np.zeros(len(data.states), bool)
    if (chosen := _whole_episodes(weights, spread)) is not None:
        held = np.repeat(np.isin(kinds, distinct[chosen]), np.diff(data.bounds))
    elif data.transitions >= 3:
        longest = distinct[weights >= weights.max() / 2]
        wanted = _SHARE * data.transitions
        count = int(np.clip(wanted // _STRETCH, 1, min(_MOST_STRETCHES, len(longest))))
        while count < len(longest) and wanted > count * weights.max() / 4:
            count += 1
        split = longest[_evenly(len(longest), count)]
        share = min(0.5, wanted / weights[np.isin(distinct, split)].sum())
        for episode in split:
            rows = _lively_stretch(data.slice_episodes(episode, episode + 1).states, share)
            for first in data.bounds[:-1][kinds == episode]:
                held[first + rows.start : first + rows.stop] = True
    parts = stretches_of(data, ~held), stretches_of(data, held)
    if parts[0] is None or parts[1] is None:
        raise InputError(
            f"{data.transitions} transition(s) cannot be split into training and validation; "
            "give more data, or a validation file"
        )
    return parts[0], parts[1]


def as_when_begun(dataset: Dataset, stored: Mapping[str, Any]) -> Dataset:
    """The dataset as release 0.1.0 had it, for a run whose folder holds its `summary()`.

    That release mended nothing, held out the last episodes and used the published normaliser.
    Other data comes back unchanged, for the run folder to refuse.
    """
    if dataset.as_logged is None:
        return dataset
    parts = [
        replace(part, states=_single(part.states), actions=_single(part.actions))
        for part in dataset.as_logged()
    ]
    if len(parts) == 1 and 0 < (cut := stored["train"]["episodes"]) < parts[0].episodes:
        parts = [parts[0].slice_episodes(0, cut), parts[0].slice_episodes(cut, parts[0].episodes)]
    if [part.digest for part in parts] != [stored[split]["digest"] for split in ("train", "val")]:
        return dataset
    schema: Schema = replace(dataset.schema, geometry=Geometry(), acts_on_own_row=False)
    return Dataset(dataset.name, dataset.source, schema, parts[0], parts[1], dataset.subset)


def _single(rows: np.ndarray) -> np.ndarray:
    return rows.astype(np.float32, copy=False)


def _first_copies(data: Trajectories) -> np.ndarray:
    """[E] the first episode that each one repeats, or its own number."""
    firsts, steps = data.bounds[:-1], data.episode_steps
    probes = firsts[:, None] + (steps[:, None] * np.linspace(0, 1, 5)).astype(int)
    seen: dict[tuple[int, bytes, bytes], int] = {}
    keys = (
        (int(length), data.states[rows].tobytes(), data.actions[rows[:-1]].tobytes())
        for length, rows in zip(steps, probes, strict=True)
    )
    return np.array([seen.setdefault(key, episode) for episode, key in enumerate(keys)])


def _whole_episodes(weights: np.ndarray, spread: bool) -> np.ndarray | None:
    """Which of the episodes, of `weights` [E] transitions, make about a tenth."""
    count, shares = len(weights), weights / max(weights.sum(), 1)
    last = np.arange(count)[-1 - np.argmin(np.abs(np.cumsum(shares[::-1]) - _SHARE - 1e-9)) :]
    tenth = max(1, round(count * _SHARE))
    spaced = [_evenly(count, n) for n in (tenth, tenth + 1, tenth - 1) if 0 < n < count]
    options = [*spaced, last] if spread else [last, *spaced]
    return next((each for each in options if _LEAST <= shares[each].sum() <= _MOST), None)


def _evenly(count: int, chosen: int) -> np.ndarray:
    """The last of each of `chosen` equal groups."""
    return np.arange(1, chosen + 1) * count // chosen - 1


def _lively_stretch(states: np.ndarray, share: float) -> range:
    """The last `share` of an episode's rows, or an earlier stretch if the system idles there."""
    length = max(2, round(share * len(states)) + 1)
    stops = np.arange(len(states), length - 1, -length)
    stride = length // 1000 + 1
    spreads = np.array(
        [states[stop - length : stop : stride].std(axis=0, dtype=float) for stop in stops]
    )
    most = np.quantile(spreads, 0.75, axis=0)
    liveliness = (spreads[:, most > 0] / most[most > 0]).clip(max=1).sum(axis=1)
    stop = stops[np.argmax(liveliness >= 0.5 * liveliness.max())]
    return range(stop - length, stop)


def stretches_of(data: Trajectories, chosen: np.ndarray) -> Trajectories | None:
    """The stretches of rows that are `chosen` [N], each as an episode; None if there is no step."""
    edges = np.union1d(data.bounds, np.flatnonzero(chosen[1:] != chosen[:-1]) + 1)
    spans = [slice(a, b) for a, b in pairwise(edges.tolist()) if chosen[a] and b - a > 1]
    if not spans:
        return None
    bounds = np.cumsum([0, *(span.stop - span.start for span in spans)])
    if spans[-1].stop - spans[0].start == bounds[-1]:
        whole = slice(spans[0].start, spans[-1].stop)
        states, actions = data.states[whole], data.actions[whole]
    else:
        states, actions = (
            rows_joined([x[span] for span in spans]) for x in (data.states, data.actions)
        )
    measured = data.measured
    if measured is not None:
        measured = np.concatenate([measured[span] for span in spans])
    return Trajectories(states, actions, bounds, measured)
