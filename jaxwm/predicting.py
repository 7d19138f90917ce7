"""`predict`: run a model along a log, and give its predictions the log's stamps and names."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Unpack

import numpy as np

from jaxwm.assessing import read_for, whole
from jaxwm.data.columns import ColumnChoices
from jaxwm.data.geometry import wrapped
from jaxwm.data.readers import Files
from jaxwm.data.recording import Recording
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.evaluation.physical import squared_misses
from jaxwm.evaluation.quantities import Quantity, column_names, quantities_of
from jaxwm.evaluation.report import fitted
from jaxwm.models.base import WorldModel
from jaxwm.models.history import History

STEPS_AHEAD = "steps_ahead"
_MOST_STEPS = 2**20  # in one call of the model, over all of its runs


@dataclass(frozen=True, eq=False)
class Predictions:
    """The predicted rows of a log, in its order. The rows that a run starts from are not in it."""

    recording: Recording
    rows: np.ndarray  # [P] index into the rows of `recording.episodes`
    states: np.ndarray  # [P, S] in the log's units, with angles in its range
    steps_ahead: np.ndarray  # [P] since the last measured row that the model was given

    def table(self) -> dict[str, np.ndarray]:
        """Columns [P] by name: the file and the episode if there are several, the time stamp or
        else the row's number, the states under the log's headers, and `steps_ahead`.
        """
        log, names = self.recording, self.recording.schema.names
        states, episodes = column_names(log.schema)[0], log.episodes.episode_of(self.rows)
        files, labels = (
            np.array([part or "" for part in each]) for each in zip(*log.runs, strict=True)
        )
        places = {}
        if len(set(files)) > 1:
            places["file"] = files[episodes]
        if any(labels):
            places[(names and names.episode) or "episode"] = labels[episodes]
        elif log.times is None and log.episodes.episodes > len(set(files)):
            places["episode"] = episodes
        time = "row" if log.times is None else (names and names.time) or "time"
        places[time] = log.stamps[self.rows]

        def unused(name: str) -> str:
            return unused(f"{name}_") if name in states else name

        return (
            {unused(name): values for name, values in places.items()}
            | dict(zip(states, self.states.T, strict=True))
            | {unused(STEPS_AHEAD): self.steps_ahead}
        )

    def errors(self) -> dict[Quantity, tuple[float, float]]:
        """The root mean square error of the model and of "nothing changes", on measured rows.

        It is empty if no predicted row was measured.
        """
        data, schema = self.recording.episodes, self.recording.schema
        known = np.ones(len(self.rows), bool) if data.measured is None else data.measured[self.rows]
        if not known.any():
            return {}
        rows = self.rows[known]
        truth, held = data.states[rows].astype(float), data.states[rows - self.steps_ahead[known]]
        with np.errstate(all="ignore"):
            means = [
                np.mean(squared_misses(guess, truth, schema.geometry), axis=0)
                for guess in (self.states[known], held)
            ]
        ours, theirs = np.sqrt(np.where(np.isnan(means), np.inf, means)).tolist()
        return {q: (ours[q.columns[0]], theirs[q.columns[0]]) for q in quantities_of(schema)}


def predict(
    model: WorldModel,
    data: Files | Recording,
    *,
    restart_every: int | None = None,
    history: int | None = None,
    seed: int = 0,
    **columns: Unpack[ColumnChoices],
) -> Predictions:
    """Predict each episode of a log in one free run, from its first rows and all of its actions.

    The states may be blank after those rows, as in a plan that has not been run yet.

    Args:
        model: a trained model, which remembers its columns.
        data: a file, a folder, a pattern or a list of those, or what `load_log` returned.
        restart_every: start again from the measured rows after this many steps.
        history: the measured rows that a run starts from. Default: `model.context`.
        seed: for the noise of a model that samples.
        **columns: for files whose headers differ from the model's; see `load_files`.

    Raises:
        InputError: if the log does not fit the model, or no episode is longer than `history`.
    """
    if any(count is not None and count < 1 for count in (restart_every, history)):
        raise InputError("the history and the steps between restarts must be at least 1")
    if not 0 <= seed < 2**32:
        raise InputError("the seed must be from 0 to 2^32 - 1")
    if not isinstance(data, Recording):
        data = read_for([model], data, open_ended=True, **columns)
    recording, log = data, data.episodes
    model = fitted(model, "the model", whole(recording))
    history = history or model.context
    starts, lengths = _runs(log, history, restart_every)
    if not len(starts):
        raise InputError(
            f"no episode of {recording.name} is longer than the {history} measured row(s) that a "
            "prediction starts from; a lower --history needs fewer"
        )

    firsts = np.cumsum(lengths) - lengths
    ahead = np.arange(lengths.sum()) - np.repeat(firsts, lengths) + 1
    states = np.empty((len(ahead), log.sizes[0]), log.states.dtype)
    resting = np.asarray(model.resting_actions)
    for index, (batch, steps) in enumerate(_batches(lengths)):
        now, coming = starts[batch], np.arange(steps)
        earliest = np.maximum(log.bounds[log.episode_of(now)], now - history + 1)
        past = History.at(log.states, log.actions, now, earliest, resting)
        # A short run repeats its last action, and what follows from that is dropped.
        planned = log.actions[now[:, None] + np.minimum(coming, lengths[batch, None] - 1)]
        actions = np.concatenate([past.actions, planned], axis=1)
        predicted = np.asarray(model.rollout(past.states, actions, seed=(seed + index) % 2**32))
        wanted = coming < lengths[batch, None]
        states[(firsts[batch, None] + coming)[wanted]] = predicted[wanted]

    rows = np.repeat(starts, lengths) + ahead
    kept = np.ones(len(rows), bool)
    if log.measured is not None:  # a row that the log lost has no stamp of its own
        kept = log.measured[rows] | (recording.rows[rows] != recording.rows[rows - 1])
    with np.errstate(all="ignore"):
        states = wrapped(states[kept], recording.schema.geometry)
    return Predictions(recording, rows[kept], states, ahead[kept])


def _runs(log: Trajectories, history: int, every: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The last given row [R] of each free run, and its steps [R].

    That row is a measured one, since a row that was filled in knows of those after it.
    """
    starts, lengths = [], []
    for first, stop in pairwise(log.bounds):
        usable = np.arange(first + history - 1, stop - 1)
        usable = usable if log.measured is None else usable[log.measured[usable]]
        if len(usable):
            due = np.arange(usable[0], usable[-1] + 1, min(every or stop, stop))
            starts.append(usable[np.unique(np.searchsorted(usable, due))])
            lengths.append(np.diff(starts[-1], append=stop - 1))
    return np.concatenate([[], *starts]).astype(int), np.concatenate([[], *lengths]).astype(int)


def _batches(lengths: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Runs [B] of similar `lengths`, and the longest. Each new length costs a compilation."""
    left = np.argsort(-lengths, kind="stable")
    while len(left):
        steps = int(lengths[left[0]])
        alike = np.count_nonzero(lengths[left] * 4 > steps)
        size = max(1, _MOST_STEPS // steps)
        count = len(left) if len(left) <= size else alike
        yield from ((left[at : min(at + size, count)], steps) for at in range(0, count, size))
        left = left[count:]
