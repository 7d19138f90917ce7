"""From the arrays that people log, in any of the usual layouts, to trajectories."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxwm.backend.memory import shareable_copy
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError

END_FLAGS = ("terminals", "timeouts", "terminations", "truncations", "dones")
KEYS = ("observations", "actions", "next_observations", "valids", *END_FLAGS)


def from_arrays(arrays: Mapping[str, Any], where: str = "the arrays") -> Trajectories:
    """Rows of `observations` and `actions`, with something that tells where the episodes end.

    That is any of `END_FLAGS` on an episode's last row; or `valids`, which is 0 there; or
    `next_observations`; or a first axis of episodes. `where` names the source in errors.
    """
    given = {key: _numbers(where, key, arrays[key]) for key in KEYS if key in arrays}
    check_shapes({key: value.shape for key, value in given.items()}, where)
    if given["actions"].ndim == 3:
        keys = [key for key in given if len(given[key]) == len(given["actions"])]
        if lacking := [key for key in given if key not in keys]:
            raise InputError(f"{where}: '{lacking[0]}' and 'actions' differ in their episodes")
        parts = zip(*(given[key] for key in keys), strict=True)
        return from_episodes((dict(zip(keys, part, strict=True)) for part in parts), where)
    if len(given) == 2:
        raise InputError(
            f"{where} has no 'terminals' array, nor any other that tells where the episodes end "
            "(timeouts, valids, next_observations)"
        )
    return _checked(_read(given, where), where)


def from_episodes(episodes: Iterable[Any], where: str = "the episodes") -> Trajectories:
    """Each episode is `(observations, actions)`, or a mapping that holds them.

    There may be an action for every observation, or for all but the last.
    """
    parts = []
    for index, episode in enumerate(episodes):
        name = f"{where}, episode {index}"
        if not isinstance(episode, Mapping):
            if not isinstance(episode, tuple | list) or len(episode) != 2:
                raise InputError(f"{name} must be a mapping, or a pair (observations, actions)")
            episode = dict(zip(KEYS, episode, strict=False))
        given = {key: _numbers(name, key, episode[key]) for key in KEYS if key in episode}
        check_shapes({key: value.shape for key, value in given.items()}, name)
        rows = len(given["observations"])
        for key, values in given.items():
            if len(values) == rows - 1 and key != "next_observations":
                given[key] = np.concatenate([values, np.ones((1, *values.shape[1:]), values.dtype)])
        parts.append(_read(given, name))
        if parts[-1].sizes != parts[0].sizes:
            raise InputError(f"{name} has widths {parts[-1].sizes}, and the first {parts[0].sizes}")
    if not parts:
        raise InputError(f"{where}: there is no episode")
    lengths = np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])
    states, actions = ([getattr(part, name) for part in parts] for name in ("states", "actions"))
    joined = Trajectories(np.concatenate(states), np.concatenate(actions), np.cumsum(lengths))
    return _checked(joined, where)


def check_shapes(shapes: Mapping[str, tuple[int, ...]], where: str) -> None:
    """What can be refused from a file's headers, before anything is loaded."""
    if missing := [key for key in KEYS[:2] if key not in shapes]:
        raise InputError(f"{where} has no '{missing[0]}' array")
    if len(shapes["observations"]) > max(2, min(3, len(shapes["actions"]))):
        raise InputError(
            f"{where}: 'observations' of shape {list(shapes['observations'])} look like pixels; "
            "jaxwm learns from state vectors, [rows, width]"
        )


def _read(given: Mapping[str, np.ndarray], where: str) -> Trajectories:
    rows = {key: _as_rows(where, key, values) for key, values in given.items()}
    states, actions = rows["observations"], rows["actions"]
    if uneven := [key for key in rows if len(rows[key]) != len(states)]:
        raise InputError(
            f"{where}: unequal lengths: {len(states)} rows of 'observations', "
            f"and {len(rows[uneven[0]])} of '{uneven[0]}'"
        )
    flags = {key: _flags(where, key, rows[key]) for key in KEYS[3:] if key in rows}
    # The compact layout flags an episode's last two rows, so only `valids` tells the truth there.
    ends = ~flags["valids"] if "valids" in flags else np.zeros(len(states), bool)
    if "valids" not in flags:
        for flagged in flags.values():
            ends |= flagged
    ends[-1] = True
    _check_finite(where, "observations", states)
    if "next_observations" in rows and "valids" not in flags:
        _check_finite(where, "actions", actions)
        return _with_successors(states, actions, rows["next_observations"], ends, where)
    _check_finite(where, "actions", actions, unused=ends)
    return Trajectories(states, actions, np.append(0, np.flatnonzero(ends) + 1))


def _with_successors(
    states: np.ndarray, actions: np.ndarray, following: np.ndarray, ends: np.ndarray, where: str
) -> Trajectories:
    """Each row is a whole transition, so an episode gains its last successor as a row."""
    if following.shape != states.shape:
        raise InputError(f"{where}: 'next_observations' and 'observations' differ in width")
    _check_finite(where, "next_observations", following)
    joined = np.append(np.isclose(following[:-1], states[1:], 1e-6, 1e-7).all(axis=1), False)
    # A flagged row whose successor opens the next episode may hold a reset, so that one is dropped.
    closing = np.flatnonzero(~joined)
    states = np.insert(states, closing + 1, following[closing], axis=0)
    actions = np.insert(actions, closing + 1, 0, axis=0)
    ends = np.insert(ends & joined, closing + 1, True)
    return Trajectories(states, actions, np.append(0, np.flatnonzero(ends) + 1))


def _checked(data: Trajectories, where: str) -> Trajectories:
    if data.transitions == 0:
        raise InputError(f"{where} has no transitions: no episode is longer than one row")
    # Layouts differ in the unused last action of an episode. A used one keeps the range as it is.
    states, actions = shareable_copy([data.states]), shareable_copy([data.actions])
    actions[data.bounds[1:] - 1] = actions[data.bounds[np.argmax(data.episode_steps > 0)]]
    return Trajectories(states, actions, data.bounds)


def _numbers(where: str, key: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{where}: the rows of '{key}' differ in length") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise InputError(f"{where}: '{key}' must be an array of numbers, not of {array.dtype}")
    return array


def _as_rows(where: str, key: str, values: np.ndarray) -> np.ndarray:
    """[N] or [N, D] numbers of any type -> [N, D] float32."""
    if values.ndim > 2 or values.size == 0:
        raise InputError(
            f"{where}: '{key}' must be numbers of shape [rows, width], not {list(values.shape)}"
        )
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values.reshape(len(values), -1), np.float32)


def _flags(where: str, key: str, rows: np.ndarray) -> np.ndarray:
    if rows.shape[1] != 1:
        raise InputError(f"{where}: '{key}' must be one flag for each row, not {rows.shape[1]}")
    if len(bad := np.flatnonzero((rows != 0) & (rows != 1))):
        raise InputError(
            f"{where}: '{key}' must be 0 or 1, but is {rows[bad[0], 0]} at row {bad[0]}"
        )
    return np.asarray(rows[:, 0] == 1)


def _check_finite(where: str, key: str, rows: np.ndarray, unused: np.ndarray | None = None) -> None:
    finite = np.isfinite(rows)
    if unused is not None:
        finite[unused] = True
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        raise InputError(f"{where}: '{key}' is not finite at row {row}, column {column}")
