"""From the arrays that people log, in any of the usual layouts, to a log."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxwm.data.columns import listing
from jaxwm.data.log import Log, Run, counted, joined, narrowed, stretches
from jaxwm.data.motion import quantile
from jaxwm.errors import InputError

END_FLAGS = (
    *("terminals", "timeouts", "terminations", "truncations", "dones", "episode_terminals"),
    *("terminal", "timeout", "terminated", "truncated", "done", "is_last", "is_terminal"),
)
KEYS = ("observations", "actions", "next_observations", "valids", *END_FLAGS)
_MOST_ENVIRONMENTS = 8192


def from_arrays(arrays: Mapping[str, Any], where: str = "the arrays") -> Log:
    """Rows of `observations` and perhaps `actions`, with whatever tells where the episodes end.

    That is any of `END_FLAGS` on an episode's last row; or `valids`, which is 0 there; or
    `next_observations`; or a first axis of episodes. `where` names the source in messages.
    """
    given = _given(arrays, where)
    if given["observations"].ndim < 3:
        return _read(given, Run(where))
    if uneven := [key for key in given if len(given[key]) != len(given["observations"])]:
        raise InputError(f"{where}: '{uneven[0]}' and 'observations' differ in their episodes")
    _check_episodes_come_first(given["observations"], where)
    episodes = [dict(zip(given, part, strict=True)) for part in zip(*given.values(), strict=True)]
    log = from_episodes(map(_unpadded, episodes), where)
    padding = sum(len(each["observations"]) for each in episodes) - len(log.states)
    return log.noting(f"Left out {counted(padding, 'row')} of padding") if padding > 0 else log


def from_episodes(episodes: Iterable[Any], where: str = "the episodes") -> Log:
    """Each episode is `(observations, actions)`, or a mapping that holds them.

    There may be an action and a flag for every observation, or for every step between two.
    """
    logs = []
    for index, episode in enumerate(episodes):
        run = Run(where, str(index))
        if not isinstance(episode, Mapping):
            if not isinstance(episode, tuple | list) or len(episode) != 2:
                raise InputError(f"{run} must be a mapping, or a pair (observations, actions)")
            episode = dict(zip(KEYS, episode, strict=False))
        given = _given(episode, str(run))
        rows = len(given["observations"])
        for key, values in given.items():
            if len(values) == rows - 1 and key != "next_observations":
                spare = np.zeros((1, *values.shape[1:]), values.dtype)
                # A step's flag says that the row after it is the last.
                given[key] = np.concatenate(
                    [spare, values] if key in END_FLAGS else [values, spare]
                )
        logs.append(_read(given, run))
    if not logs:
        raise InputError(f"{where}: there is no episode")
    return joined(logs)


def check_shapes(shapes: Mapping[str, tuple[int, ...]], where: str) -> None:
    """What can be refused from a file's headers, before anything is loaded."""
    states, actions = shapes["observations"], shapes.get("actions")
    stacked = len(states) == 3 and (
        actions is None or len(actions) == 3 or (actions[1:] and states[1] - actions[1] in (0, 1))
    )
    if len(states) > 2 and not stacked:
        raise InputError(
            f"{where}: 'observations' of shape {list(states)} look like pixels; "
            "jaxwm learns from state vectors, [rows, width]"
        )


def flagged_ends(flags: np.ndarray, states: np.ndarray) -> np.ndarray:
    """[N] the rows that end an episode, of those that `flags` [N] marks.

    A flag that stays up marks a state, such as being at the goal. Only its last row can be an
    end, and it is one if the state then moves further than it did under the flag.
    """
    ends = flags.copy()
    for first, last in zip(*stretches(np.flatnonzero(flags), np.zeros_like(flags)), strict=True):
        if last - first >= 2 and not flags.all():
            steps = np.abs(np.diff(states[first : last + 2], axis=0))
            ends[first : last + 1] = False
            ends[last] = (steps[-1] > 3 * steps[:-1].max(axis=0)).mean() >= 0.5
    return ends


def _given(arrays: Mapping[str, Any], where: str) -> dict[str, np.ndarray]:
    if "observations" not in arrays:
        raise InputError(f"{where} has no 'observations' array. It holds: {listing(arrays)}")
    if "actions" not in arrays and (
        alike := [k for k in arrays if str(k).lower().startswith("act")]
    ):
        raise InputError(f"{where} has no 'actions' array; rename {alike[0]!r} if that is it")
    given = {key: _numbers(where, key, arrays[key]) for key in KEYS if key in arrays}
    check_shapes({key: values.shape for key, values in given.items()}, where)
    return given


def _read(given: Mapping[str, np.ndarray], run: Run) -> Log:
    rows = {key: _as_rows(str(run), key, values) for key, values in given.items()}
    count = len(rows["observations"])
    if uneven := [key for key in rows if len(rows[key]) != count]:
        raise InputError(
            f"{run}: unequal lengths: {count} rows of 'observations', "
            f"and {len(rows[uneven[0]])} of '{uneven[0]}'"
        )
    flags = {key: _flags(str(run), key, rows[key]) for key in KEYS[3:] if key in rows}
    states, actions = rows["observations"], rows.get("actions", np.empty((count, 0)))
    order, following = np.arange(count, dtype=np.int32), rows.get("next_observations")
    if following is not None and "valids" not in flags:
        if following.shape != states.shape:
            raise InputError(f"{run}: 'next_observations' and 'observations' differ in width")
        order = _environment_by_environment(states, following)
        states, actions, following = states[order], actions[order], following[order]

    invalid = ~flags.pop("valids", np.ones(count, bool))
    ends = invalid.copy()
    for flagged in flags.values():
        # The compact layout flags an episode's last two rows, and only the last is not valid.
        ends |= flagged_ends(flagged[order] & ~np.roll(flagged & invalid, -1), states)
    ends[-1] = True
    if following is not None and "valids" not in rows:
        # Each row is a whole transition, so an episode gains its last successor as a row. Where a
        # flagged row's successor opens the next episode, it may be a reset and gets no such row.
        continued = _continued(states, following)
        after = np.flatnonzero(~continued) + 1
        states = np.insert(
            states.astype(np.result_type(states, following)), after, following[after - 1], axis=0
        )
        actions, order = (
            np.insert(actions, after, 0, axis=0),
            np.insert(order, after, order[after - 1]),
        )
        ends = np.insert(ends & continued, after, True)
    return Log(
        narrowed([states.T]), narrowed([actions.T]), ends, order, np.zeros_like(order), (run,)
    )


def _continued(states: np.ndarray, following: np.ndarray) -> np.ndarray:
    """[N] whether a row's successor is the next row, up to rounding or a second reading's noise."""
    gaps = np.abs(following[:-1].astype(np.result_type(following, np.float32)) - states[1:])
    some = slice(None, None, len(states) // 5000 + 1)
    low, high = quantile(states[some], 0.1), quantile(states[some], 0.9)
    usual, step = (
        quantile(gaps[some], 0.25),
        quantile(np.abs(following[some] * 1.0 - states[some]), 0.5),
    )
    # Unrelated rows, as in a shuffled buffer, lie about as far apart as the column is wide.
    noise = np.where((usual < 0.02 * (high - low)) & (usual < step), 20 * usual, 0)
    return np.append(~(gaps > noise + 1e-6 * (high - low)).any(axis=1), False)


def _environment_by_environment(states: np.ndarray, following: np.ndarray) -> np.ndarray:
    """[N] the order that sorts out rows which several environments wrote in turn."""
    order = np.arange(len(states), dtype=np.int32)
    later = np.flatnonzero((states[1:_MOST_ENVIRONMENTS] == following[0]).all(axis=1)) + 1
    if len(later) and (count := later[0]) > 1:
        chained = (following[:-count] == states[count:]).all(axis=1)
        if chained.mean() > 0.5 > (following[:-1] == states[1:]).all(axis=1).mean():
            return order[np.argsort(order % count, kind="stable")]
    return order


def _unpadded(episode: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Without the rows that only bring an episode up to the length of the others."""
    states = episode["observations"]
    rows, last = len(states), states[-1]
    tail = ((states == last) | (np.isnan(states) & np.isnan(last))).all(axis=1)
    length = rows - int(np.argmin(tail[::-1]))  # where the last row's repeats begin
    flagged = [
        int(np.argmax(values)) + 1 + rows - len(values)
        for key, values in episode.items()
        if key in END_FLAGS and values.any() and values.size == len(values)
    ]
    idle = not np.nan_to_num(episode.get("actions", np.zeros(0))[length:]).any()
    if flagged and length <= max(flagged) < rows:
        length = max(flagged)
    elif not (2 <= length < rows and idle and not np.nan_to_num(last).any()):
        return episode
    elif np.abs(states[length - 1]).max() < 0.01 * np.abs(np.diff(states[:length], axis=0)).max():
        return episode  # it came to rest at zero
    return {key: values[: len(values) - (rows - length)] for key, values in episode.items()}


def _check_episodes_come_first(states: np.ndarray, where: str) -> None:
    """Neighbours in time are alike, and neighbouring episodes no more so than any two."""
    if min(states.shape[:2]) < 2 or len(states) < 8:
        return
    corner = states[:200, :200].astype(float)

    def apart(axis: int, lag: int) -> np.ndarray:
        rows = np.moveaxis(corner, axis, 0)
        return quantile(np.abs(rows[lag:] - rows[:-lag]).reshape(-1, rows.shape[-1]), 0.5)

    along_first, along_second = apart(0, 1), apart(1, 1)
    ordered = (2 * along_first < apart(0, min(20, len(corner) // 2))) & (
        2 * along_first < along_second
    )
    unordered = 1.5 * along_second > apart(1, min(20, corner.shape[1] // 2))
    if (ordered & unordered).any() and unordered[along_second > 0].all():
        raise InputError(
            f"{where}: in 'observations' of shape {list(states.shape)}, time runs along the first "
            "axis, as in [steps, environments, width]; give [episodes, steps, width], which "
            "swapaxes(0, 1) makes of each array"
        )


def _numbers(where: str, key: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{where}: the rows of '{key}' differ in length") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise InputError(f"{where}: '{key}' must be an array of numbers, not of {array.dtype}")
    return array


def _as_rows(where: str, key: str, values: np.ndarray) -> np.ndarray:
    """[N] or [N, D] numbers of any type -> [N, D] floats."""
    if values.ndim > 2 or len(values) == 0 or (values.size == 0 and key != "actions"):
        raise InputError(
            f"{where}: '{key}' must be numbers of shape [rows, width], not {list(values.shape)}"
        )
    rows = values[:, None] if values.ndim == 1 else values
    return rows.astype(np.result_type(rows.dtype, np.float32), copy=False)


def _flags(where: str, key: str, rows: np.ndarray) -> np.ndarray:
    if rows.shape[1] != 1:
        raise InputError(f"{where}: '{key}' must be one flag for each row, not {rows.shape[1]}")
    if len(bad := np.flatnonzero((rows != 0) & (rows != 1))):
        raise InputError(
            f"{where}: '{key}' must be 0 or 1, but is {rows[bad[0], 0]} at row {bad[0]}"
        )
    return np.asarray(rows[:, 0] == 1)
