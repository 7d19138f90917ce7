"""A made-up room: a hand, a lamp's toggle, a lock's toggle, and a door that slides if unlocked."""

import numpy as np

from jaxwm.loading import load_arrays

X, Y, Z, LAMP, LOCKED, DOOR, DIAL = range(7)
STEP = 0.05
TOGGLES = {LAMP: (-0.3, 0.3), LOCKED: (0.3, 0.3)}
DOOR_Y, SHUT, OPEN = -0.3, -0.2, 0.2
LEVER = (0.0, 0.1)  # while it is held down, the dial turns as the hand leans along y


def state(lamp=0, locked=0, door=SHUT, hand=(0, 0, 0.3)):
    return np.array([*hand, lamp, locked, door, 0.0])


def step(now, action):
    after = now.copy()
    after[:3] += STEP * np.clip(action, -1, 1)
    after[Z] = max(after[Z], 0)

    def holds(row, place):
        return row[Z] < STEP and np.hypot(*(row[:2] - place)) < 1.2 * STEP

    for column, place in TOGGLES.items():
        if holds(after, place) and now[Z] >= STEP:
            after[column] = 1 - now[column]
    if holds(now, (now[DOOR], DOOR_Y)) and not now[LOCKED]:
        after[DOOR] = np.clip(now[DOOR] + after[X] - now[X], SHUT, OPEN)
    if holds(now, LEVER):
        after[DIAL] += now[Y] - LEVER[1]
    return after


def play(generator, rows, dial):
    """Visit things at random. A try at the locked door looks like any other, and does nothing."""
    now, states, actions = state(*generator.integers(2, size=2)), [], []
    while len(states) < rows:
        thing = generator.choice([LAMP, LOCKED, DOOR, DIAL][: 3 + dial])
        if thing == DOOR:
            stops = [(now[DOOR], DOOR_Y), (OPEN if now[DOOR] < 0 else SHUT, DOOR_Y)]
        elif thing == DIAL:
            lean = 0.025 if generator.normal(now[DIAL], 0.3) < 0 else -0.025
            stops = [(LEVER[0], LEVER[1] + lean)] * generator.integers(6, 14)
        else:
            stops = [TOGGLES[thing]]
        away = (*generator.uniform(-0.4, 0.4, 2), generator.uniform(0.3, 0.45))
        for stop in [(*stops[0], 0.2), *((*each, 0) for each in stops), (*stops[-1], 0.2), away]:
            for _ in range(20):
                way = (stop - now[:3]) / STEP
                action = way / max(1, np.abs(way).max()) + generator.normal(0, 0.08, 3)
                states.append(now)
                actions.append(action.clip(-1, 1))
                now = step(now, action)
                if np.abs(way).max() < 1:
                    break
    return np.array(states[:rows]), np.array(actions[:rows])


def dataset(episodes=10, rows=700, dial=False):
    generator = np.random.default_rng(0)
    states, actions = zip(*(play(generator, rows, dial) for _ in range(episodes)), strict=True)
    ends = np.arange(episodes * rows) % rows == rows - 1
    arrays = {"observations": np.concatenate(states), "actions": np.concatenate(actions)}
    return load_arrays(arrays | {"terminals": ends})
