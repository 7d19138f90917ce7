"""Every true step is kept and no reset is, however the ends are marked. Real events survive."""

import numpy as np
import pytest
import scipy.signal

import jaxwm
from tests.data.systems import flat, oscillator, stacked, steps_of, true_steps

STATES, ACTIONS = oscillator()


def flags(change):
    rows = flat(STATES, ACTIONS)
    return rows | change(rows.pop("terminals"))


def transitions(states=STATES, actions=ACTIONS):
    """A row for each step, as in D4RL."""
    before, after = (part.reshape(-1, 2) for part in (states[:, :-1], states[:, 1:]))
    return stacked(before, actions.reshape(-1, 1)) | {"next_observations": after}


def reset_on_the_next_step():
    """Gymnasium's vector loop: after a flagged step comes one from the last state to the reset."""
    rows = flat(STATES, ACTIONS)
    following = np.roll(rows["observations"], -1, axis=0)
    return rows | {"next_observations": following, "terminals": np.roll(rows["terminals"], -1)}


def environments_in_turn():
    rows = transitions()
    return {key: x.reshape(40, 100, -1).swapaxes(0, 1).reshape(4000, -1) for key, x in rows.items()}


def at_the_goal(ends):
    return {"timeouts": ends, "terminals": (np.arange(len(ends)) - 3950) // 60 == 0}


def padded(fill, flagged=True):
    states, actions = (np.pad(x, ((0, 0), (0, 30), (0, 0)), **fill) for x in (STATES, ACTIONS))
    ends = {"terminals": np.tile(np.arange(131) == 100, (40, 1))}
    return stacked(states, actions) | (ends if flagged else {})


LAYOUTS = {
    "a flag for each step of an episode": lambda: [
        stacked(*episode) | {"terminations": np.arange(100) == 99}
        for episode in zip(STATES, ACTIONS, strict=True)
    ],
    "reset on the next step": reset_on_the_next_step,
    "environments in turn": environments_in_turn,
    "most ends unflagged": lambda: flags(lambda e: {"terminals": e & (np.cumsum(e) % 4 == 0)}),
    "no flags": lambda: flags(lambda ends: {}),
    "flags a row late": lambda: flags(lambda ends: {"terminals": np.append(False, ends[:-1])}),
    "flags a row early": lambda: flags(lambda ends: {"dones": np.roll(ends, -1)}),
    "another name": lambda: flags(lambda ends: {"terminals": 0 * ends, "truncated": ends}),
    "a flag that marks the goal": lambda: flags(at_the_goal),
    "padded with zeros": lambda: padded({}),
    "padded with zeros and no flag": lambda: padded({}, flagged=False),
    "padded with NaN": lambda: padded({"constant_values": np.nan}, flagged=False),
    "padded with the last row": lambda: padded({"mode": "edge"}),
    "scalar actions": lambda: stacked(STATES, ACTIONS[..., 0]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_exactly_the_true_steps_are_kept(layout):
    data = jaxwm.load_arrays(LAYOUTS[layout]())
    assert (data.train.episodes, data.val.episodes) == (36, 4)
    np.testing.assert_array_equal(steps_of(data.train, data.val), true_steps(STATES, ACTIONS))


def test_no_step_crosses_an_invalid_row_or_a_flag():
    rows = flat(STATES, ACTIONS)
    data = jaxwm.load_arrays(rows | {"valids": np.arange(4040) % 1500 != 140})
    kept, true = (
        set(map(bytes, x)) for x in (steps_of(data.train, data.val), true_steps(STATES, ACTIONS))
    )
    assert kept < true and len(true - kept) == 3


def test_a_second_reading_of_the_successor_is_no_end():
    rows = transitions()
    rows["next_observations"] += np.random.default_rng(0).normal(0, 1e-4, (4000, 2))
    data = jaxwm.load_arrays(rows)
    assert {*data.train.episode_steps, *data.val.episode_steps} == {100}


def test_shuffled_transitions_are_never_joined():
    order = np.random.default_rng(0).permutation(4000)
    data = jaxwm.load_arrays({key: rows[order] for key, rows in transitions().items()})
    np.testing.assert_array_equal(steps_of(data.train, data.val), true_steps(STATES, ACTIONS))


def test_unmarked_resets_after_episodes_of_any_length():
    lengths = np.random.default_rng(0).integers(20, 100, 40)
    kept = (np.arange(101) <= lengths[:, None]).ravel()
    data = jaxwm.load_arrays({key: x[kept] for key, x in flags(lambda ends: {}).items()})
    found, true = (
        set(map(bytes, x)) for x in (steps_of(data.train, data.val), true_steps(STATES, ACTIONS))
    )
    # A reset that lands within a step of where the mass would have gone cannot be seen.
    assert len(found - true) <= 2 and len(found & true) >= lengths.sum() - 1


def test_environments_along_the_wrong_axis_are_named():
    swapped = [part[:, :100].swapaxes(0, 1) for part in (STATES, ACTIONS)]
    with pytest.raises(jaxwm.InputError, match=r"time runs along the first axis"):
        jaxwm.load_arrays(stacked(*swapped))
    with pytest.raises(jaxwm.InputError, match=r"the one 5 rows before it"):
        states, actions = oscillator(5, 400)
        jaxwm.load_arrays(
            stacked(*(x[:, :400].swapaxes(0, 1).reshape(2000, -1) for x in (states, actions)))
        )


def ball(step, bounce, noise=0.0):
    """Height, its speed, and the floor's force, which is zero between impacts."""
    rows, height, speed = [], 1.0, 0.0
    for _ in range(3000):
        rows.append([height, speed, 0.0])
        speed -= 9.8 * step
        height += speed * step
        if height < 0:
            rows[-1][2] = -speed / step
            height, speed = -bounce * height, max(-bounce * speed, 2.0)
    return np.array(rows) + np.random.default_rng(0).normal(0, noise, (3000, 3))


def with_column(column):
    states, actions = oscillator(1, 3000)
    return np.column_stack([states[0, :-1], column(actions[0, :, 0])]), actions[0]


def noisy_light(force):
    return np.cumsum(np.roll(force, 1) > 0.99) % 2 * 800 + np.random.default_rng(0).normal(
        0, 1, 3000
    )


def stepped_supply():
    """Two outputs that follow a rare step of the input at once."""
    supply = np.random.default_rng(0).uniform(0, 5, 15).repeat(200)
    drift = oscillator(1, 2999)[0][0]
    return np.roll(supply, 1)[:, None] * [1, -2] + 0.1 * drift, supply


def struck(pulses, delay=1):
    """Two lags that are hit by rare pulses, of which the sensor's noise is a thousandth."""
    force = np.random.default_rng(0).normal(0, 0.01, 1000)
    force[list(pulses)] = list(pulses.values())
    lags = (scipy.signal.lfilter([0] * delay + [1], [1, -pole], force) for pole in (0.3, 0.97))
    return np.column_stack([*lags]), force


EVENTS = {
    "one blow of a hammer": lambda: struck({300: 20}),
    "blows that act late": lambda: struck({100: 20, 400: -9, 700: 14}, delay=4),
    "a bounce": lambda: (ball(0.02, 0.8)[:, :2],),
    "a rare bounce": lambda: (ball(0.001, 0.8)[:, :2],),
    "an elastic bounce": lambda: (ball(0.005, 1.0)[:, :2],),
    "an impact's force": lambda: (ball(0.005, 0.8),),
    "an impact's force, with noise": lambda: (ball(0.005, 0.8, noise=0.003),),
    "a light": lambda: with_column(lambda force: np.cumsum(force > 0.99) % 2),
    "a light that flashes once": lambda: with_column(lambda force: force == force.max()),
    "a light through a noisy sensor": lambda: with_column(noisy_light),
    "a grasp": lambda: with_column(lambda force: np.cumsum(force > 0.997) % 2 * np.cumsum(force)),
    "a step of the input": stepped_supply,
}


@pytest.mark.parametrize("event", EVENTS)
def test_a_real_event_is_left_alone(event):
    arrays = dict(zip(("observations", "actions"), EVENTS[event](), strict=False))
    data = jaxwm.load_arrays(arrays, arrays)
    assert data.notes == () and data.train.episodes == 1
    np.testing.assert_array_equal(data.train.states, np.float32(arrays["observations"]))


def test_a_sensor_that_is_set_to_zero_ends_the_episode():
    states, actions = with_column(lambda force: np.cumsum(1 + 0.3 * force))
    states[1800:, 2] -= states[1800, 2]
    arrays = stacked(states, actions)
    assert jaxwm.load_arrays(arrays, arrays).train.bounds.tolist() == [0, 1800, 3000]
    assert jaxwm.load_arrays(arrays, arrays, jumps="keep").train.bounds.tolist() == [0, 3000]
