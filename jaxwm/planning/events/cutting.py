"""Cut play data into events: the stretches of rows in which some thing changes."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from jaxwm.data.trajectories import Trajectories
from jaxwm.planning.events.things import Things

# Lengths are in steps of the hand.
TOLERANCE = 1.0  # places that are nearer than this count as the same
_STIRS = 0.25  # a mover that goes this far within `_SPAN` rows is moving
_SPAN = 4
_PAUSE = 9  # rows of rest that do not yet end an event


class Situation(NamedTuple):
    """All that the planner knows of the world."""

    levels: np.ndarray  # [..., D] of the lights
    places: np.ndarray  # [..., C, P] of the movers

    @classmethod
    def of(cls, things: Things, states: np.ndarray) -> "Situation":
        return cls(things.levels_of(states), things.movers(states))

    def at(self, index: np.ndarray | int) -> "Situation":
        return Situation(self.levels[index], self.places[index])


class Events(NamedTuple):
    first: np.ndarray  # [E] the last row before each change
    last: np.ndarray  # [E] and the first row after it
    before: Situation
    after: Situation

    @property
    def switched(self) -> np.ndarray:
        """[E, D] which lights each event changes."""
        return np.asarray(self.before.levels != self.after.levels)

    @property
    def shifts(self) -> np.ndarray:
        """[E, C, P]."""
        return np.asarray(self.after.places - self.before.places)

    @property
    def moved(self) -> np.ndarray:
        """[E, C] which movers each event takes somewhere else."""
        return np.asarray(np.linalg.norm(self.shifts, axis=2) > TOLERANCE)

    def at(self, index: np.ndarray) -> "Events":
        return Events(
            self.first[index], self.last[index], self.before.at(index), self.after.at(index)
        )


def cut_events(data: Trajectories, things: Things) -> Events:
    """The events that begin and end inside an episode, in order."""
    levels, places = Situation.of(things, data.states)
    spans = []
    for begin, stop in pairwise(data.bounds):
        smooth = places[begin:stop] = uniform_filter1d(
            places[begin:stop], 3, axis=0, mode="nearest"
        )
        if stop - begin <= _SPAN:
            continue
        busy = (np.diff(levels[begin:stop], axis=0) != 0).any(axis=1)  # between a row and the next
        way = np.linalg.norm(smooth[_SPAN:] - smooth[:-_SPAN], axis=2)
        busy[_SPAN // 2 : len(way) + _SPAN // 2] |= (way > _STIRS).any(axis=1)
        busy = minimum_filter1d(maximum_filter1d(busy, _PAUSE), _PAUSE)
        edges = np.flatnonzero(np.diff(busy, prepend=False, append=False)).reshape(-1, 2)
        spans.append(begin + edges[(edges[:, 0] > _SPAN) & (edges[:, 1] < len(busy) - _SPAN)])
    first, last = np.concatenate([np.zeros((0, 2), int), *spans]).T
    rows = Situation(levels, places)
    events = Events(first, last, rows.at(first - 2), rows.at(last + 2))
    return events.at(np.flatnonzero(events.switched.any(axis=1) | events.moved.any(axis=1)))
