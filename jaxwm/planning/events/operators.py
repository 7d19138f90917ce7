"""Sort events into operators: what the agent can bring about on purpose, and where it has to be."""

from typing import NamedTuple

import numpy as np

from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.planning.events.columns import NO_EVENTS, Readout, find_angles, heading
from jaxwm.planning.events.cutting import TOLERANCE, Events, cut_events
from jaxwm.planning.events.hand import Hand, find_hand
from jaxwm.planning.events.things import Things, find_things

TOUCHING = 1.5 * TOLERANCE  # the hand is this near to what it changes on purpose
FEWEST_EVENTS = 8  # of an operator
_ENOUGH_ROWS = 300_000  # to tell what the columns are
_SLIDES = 12  # rows for which a mover may go on once it is let go
_HARMONICS = (1, 2, 4)
_ALIGNED = 0.5  # mean resultant length of the hand's heading against the thing's
_LONGEST_APPROACH = 80  # rows
_ARRIVING = 0.9  # the approach begins where the mean distance is this share of its greatest
_LEAVING = 0.3  # and the hand has left at this share
_UNKNOWN = np.zeros(0)


class Operators(NamedTuple):
    """The first C operators each move one mover. The other K each switch one set of lights."""

    switches: np.ndarray  # [K, D] the lights that each changes
    sites: np.ndarray  # [K, P] where the hand does that
    # The rest is measured on the events that those two sort out.
    counts: np.ndarray = _UNKNOWN  # [O] of the events that the agent brought about; 0 if too few
    kinds: np.ndarray = _UNKNOWN  # [O] alike operators have one kind, and share what is learned
    angles: Readout = Readout.constant(_UNKNOWN)  # [O, G, 2] the headings that the hand turns to
    harmonics: np.ndarray = _UNKNOWN  # [O, G] n if 1/n of a turn is as good; 0 if any turn is
    phases: np.ndarray = _UNKNOWN  # [O, G] the usual angle from that heading to the hand's, times n
    approach: np.ndarray = _UNKNOWN  # [O] rows for which the hand heads for an event
    clearance: np.ndarray = _UNKNOWN  # [O] the distance at which it has left
    patience: np.ndarray = _UNKNOWN  # [O] rows after which an attempt has failed


class Layout(NamedTuple):
    """What the columns of an observation mean, and what can be done."""

    hand: Hand
    things: Things
    operators: Operators

    def sites(self, places: np.ndarray) -> np.ndarray:
        """The movers' places [..., C, P] -> [..., O, P] where each operator begins."""
        fixed = self.operators.sites
        fixed = np.broadcast_to(fixed, (*places.shape[:-2], *fixed.shape))
        return np.concatenate([places, fixed], axis=-2, dtype=np.float32)

    def headings(self, states: np.ndarray, operator: int) -> np.ndarray:
        """[..., S] -> [..., G] the heading that an operator asks of the hand, to the harmonic."""
        operators = self.operators
        own = heading(Readout(*(part[operator] for part in operators.angles))(states))
        turn = np.exp(1j * operators.phases[operator])
        return np.asarray(own ** operators.harmonics[operator] * turn)


class Deeds(NamedTuple):
    """Events, with what the agent did in each."""

    events: Events
    operators: np.ndarray  # [E] whose site the hand was at; -1 if at none
    complete: np.ndarray  # [E] whether the hand also brought it to its end
    sites: np.ndarray  # [E, P]
    targets: np.ndarray  # [E, P]

    @property
    def bystanders(self) -> np.ndarray:
        """[E, C] the movers that moved, other than the operator's own."""
        moved = self.events.moved
        return np.asarray(moved & (np.arange(moved.shape[1]) != self.operators[:, None]))


def reach(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """[..., P] twice -> [...] the distance along the hand's axes."""
    return np.asarray(np.linalg.norm((these - those)[..., :-1], axis=-1))


def discover(data: Trajectories) -> Layout:
    """The hand, the things and the operators of play data. Raises InputError if it has none."""
    enough = int(np.searchsorted(data.bounds, _ENOUGH_ROWS))
    sample = data.slice_episodes(0, min(enough, data.episodes))
    hand = find_hand(sample)
    things = find_things(sample, hand)
    events = cut_events(data, things)
    switches, sites = _switches(events, hand.place(data.states[events.last]))
    layout = Layout(hand, things, Operators(switches, sites))
    too_few = InputError(NO_EVENTS.format("too few changes happen where the agent is"))
    if not len(things.movers.columns) + len(sites):
        raise too_few
    deeds = attribute(layout, data, events)
    done = np.where(deeds.complete, deeds.operators, -1)
    counts = np.bincount(done[done >= 0], minlength=len(things.movers.columns) + len(sites))
    counts[counts < FEWEST_EVENTS] = 0
    if not counts.any():
        raise too_few

    turns = [_turns(layout, data, events.at(done == index), index) for index in range(len(counts))]
    angles, harmonics, phases = zip(*turns, strict=True)
    kinds = _kinds(things, sites, np.array(harmonics))
    paces = [
        _pace(layout, data, deeds, (done >= 0) & (kinds[done] == kind))
        for kind in range(kinds.max() + 1)
    ]
    operators = Operators(
        switches,
        sites,
        counts,
        kinds,
        Readout.stack(list(angles), hand.angles.columns.shape),
        np.array(harmonics),
        np.array(phases),
        *np.array(paces)[kinds].T,
    )
    return Layout(hand, things, operators)


def attribute(layout: Layout, data: Trajectories, events: Events) -> Deeds:
    """Give each event to the operator that explains it with the hand nearest to its site."""
    same_lights = (events.switched[:, None] == layout.operators.switches).all(axis=2)
    explains = np.concatenate([events.moved, same_lights], axis=1)
    sites, targets = layout.sites(events.before.places), layout.sites(events.after.places)
    each = np.arange(len(sites))
    # A mover is judged a little inside the event, where it is sure to be in the hand.
    states = data.states[np.minimum(events.first + 2, events.last)]
    gaps = reach(layout.sites(layout.things.movers(states)), layout.hand.place(states)[:, None])
    gaps = np.where(explains, gaps, np.inf)
    best = gaps.argmin(axis=1)
    operators = np.where(gaps[each, best] < TOUCHING, best, -1)
    # It may slide on a little, but it may not be dropped from afar.
    states = data.states[
        np.maximum(events.last[:, None] - np.arange(_SLIDES), events.first[:, None])
    ]
    late = layout.sites(layout.things.movers(states))[each, :, best]
    brought = np.maximum(
        reach(late, layout.hand.place(states)), reach(late, targets[each, best, None])
    )
    complete = (operators >= 0) & (brought < TOUCHING).any(axis=1)
    return Deeds(events, operators, complete, sites[each, best], targets[each, best])


def _switches(events: Events, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sets of lights [K, D] that often change with the hand at one place, and those [K, P]."""
    switches, sites = [], []
    own = events.switched.any(axis=1)
    patterns, which, counts = np.unique(
        events.switched[own], axis=0, return_inverse=True, return_counts=True
    )
    # A set that is far rarer than the usual one is a slip, such as two buttons at once.
    fewest = max(FEWEST_EVENTS, 0.1 * np.median(counts[which])) if own.any() else 0
    for index in np.flatnonzero(counts >= fewest)[::-1]:
        seen = positions[own][which.ravel() == index]
        site = np.median(seen, axis=0)
        if np.median(reach(seen, site)) < TOLERANCE:
            switches.append(patterns[index])
            sites.append(site)
    lights = np.array(switches, bool).reshape(len(sites), events.switched.shape[1])
    return lights, np.reshape(sites, (len(sites), positions.shape[1]))


def _turns(
    layout: Layout, data: Trajectories, events: Events, operator: int
) -> tuple[Readout, np.ndarray, np.ndarray]:
    """For each of the hand's G angles, what it lines up with as an operator's events begin."""
    choices = [Readout.constant(np.array([1.0, 0.0]))]
    if operator < len(layout.things.movers.columns):
        for angle in find_angles(data.states, np.flatnonzero(layout.things.owner == operator)):
            mirror = np.array([1, -1])
            choices += [angle, Readout(angle.columns, angle.scale * mirror, angle.offset * mirror)]
    states, angles, harmonics, phases = data.states[events.first], [], [], []
    for own in heading(layout.hand.angles(states)).T:
        turned = np.array([own * heading(choice(states)).conj() for choice in choices])
        means = np.array([(turned**n).sum(axis=1) / max(1, len(own)) for n in _HARMONICS])
        merits = np.abs(means) - 0.02 * np.array(_HARMONICS)[:, None]  # a tie goes to the lowest
        harmonic, choice = np.unravel_index(merits.argmax(), means.shape)
        angles.append(choices[choice])
        harmonics.append(_HARMONICS[harmonic] if np.abs(means).max() > _ALIGNED else 0)
        phases.append(np.angle(means[harmonic, choice]) if harmonics[-1] else 0.0)
    return Readout.stack(angles, (2,)), np.array(harmonics, int), np.array(phases)


def _kinds(things: Things, sites: np.ndarray, harmonics: np.ndarray) -> np.ndarray:
    """[O]. Operators are alike if they move along the same axes and turn the hand alike."""
    follows = [tuple(scale != 0) for scale in things.movers.scale]
    # Switches at one site must be told apart by something else.
    earlier = np.tril(reach(sites[:, None], sites) < TOLERANCE, -1).sum(axis=1)
    signatures = [
        (a, tuple(b)) for a, b in zip([*follows, *earlier.tolist()], harmonics, strict=True)
    ]
    distinct = list(dict.fromkeys(signatures))
    return np.array([distinct.index(signature) for signature in signatures])


def _pace(
    layout: Layout, data: Trajectories, deeds: Deeds, own: np.ndarray
) -> tuple[float, float, float]:
    """The approach, the clearance and the patience of the events `own` [E]."""
    if not own.any():
        return 0, 0, 0
    first, last = deeds.events.first[own], deeds.events.last[own]
    rows = first[:, None] - np.arange(_LONGEST_APPROACH)
    rows = np.maximum(rows, data.bounds[data.episode_of(first), None])
    distances = reach(layout.hand.place(data.states[rows]), deeds.sites[own, None]).mean(axis=0)
    # Going back in time, the distance grows until the hand was about something else.
    ahead = np.append(distances[4:], [0] * 4)
    farthest = distances[((ahead < 1.03 * distances) & (distances > distances.max() / 2)).argmax()]
    approach = float((distances >= _ARRIVING * farthest).argmax())
    clearance = max(_LEAVING * farthest, TOUCHING)
    return approach, clearance, 2 * approach + 1.5 * np.quantile(last - first, 0.9) + 10
