"""What is found in play data, before any network is trained."""

from dataclasses import replace

import numpy as np
import pytest

from jaxwm.errors import InputError
from jaxwm.ogbench.disguise import Scramble
from jaxwm.planning.events.columns import as_complex, find_angles
from jaxwm.planning.events.cutting import cut_events
from jaxwm.planning.events.learning import count_tables
from jaxwm.planning.events.operators import attribute, discover
from jaxwm.planning.events.planner import EventPlanner
from tests.planning.events import room


@pytest.fixture(scope="module")
def data():
    return room.dataset(dial=True).train


def found(data, order):
    """The hand's columns, each operator's columns and count, and the columns that block any."""
    layout = discover(data)
    things, operators = layout.things, layout.operators
    tables = count_tables(layout, attribute(layout, data, cut_events(data, things)))
    movers, lights = order[things.movers.columns.max(axis=1)], order[things.lights.columns]
    changes = [*movers.tolist(), *(lights[each].item() for each in operators.switches)]
    blocks = [
        (changes[operator], lights[light]) for operator, light, _ in np.argwhere(~tables.allowed)
    ]
    counts = dict(zip(changes, operators.counts.tolist(), strict=True))
    return order[layout.hand.axes.columns].tolist(), counts, blocks


def test_the_things_and_the_lock_are_found_whatever_the_order_units_and_noise(data):
    hand, counts, blocks = found(data, np.arange(7))
    assert hand == [room.X, room.Y, room.Z] and blocks == [(room.DOOR, room.LOCKED)]
    assert sorted(counts) == [room.LAMP, room.LOCKED, room.DOOR, room.DIAL]
    assert counts[room.LAMP] > 0.9 * np.count_nonzero(np.diff(data.states[:, room.LAMP])) - 9

    generator, deviation = np.random.default_rng(1), data.states.std(axis=0)
    scramble = Scramble.draw(deviation, generator)
    noisy = scramble(data.states + 0.01 * deviation * generator.normal(size=data.states.shape))
    other_hand, other_counts, other_blocks = found(replace(data, states=noisy), scramble.order)
    assert (other_hand, other_blocks) == (hand, blocks)
    assert other_counts == pytest.approx(counts, abs=2)


def test_a_mover_is_placed_where_the_hand_holds_it(data):
    layout = discover(data)
    held = room.state(door=0.1, hand=(0.1, room.DOOR_Y, 0))
    door, dial = layout.things.movers(held)
    np.testing.assert_allclose(door, layout.hand.place(held), atol=0.3)
    np.testing.assert_allclose(1 / layout.hand.axes.scale, room.STEP, rtol=0.1)
    assert (layout.things.movers.scale[1] != 0).tolist() == [False, False, False, True]
    lever = layout.hand.place(room.state(hand=(*room.LEVER, 0)))
    np.testing.assert_allclose(dial[:3], lever[:3], atol=0.6)


def test_an_arc_is_an_angle_in_any_units_and_two_switches_are_not():
    generator = np.random.default_rng(0)
    turn, switches = generator.uniform(0, 2.5, 2000), generator.integers(2, size=(2, 2000))
    states = np.column_stack([3 - 40 * np.sin(turn), *switches, turn**2, 0.1 * np.cos(turn)])
    states += 0.005 * states.std(axis=0) * generator.normal(size=states.shape)
    [angle] = find_angles(states, np.array([0, 1, 2, 4]))
    assert angle.columns.tolist() == [0, 4]
    np.testing.assert_allclose(as_complex(angle(states)), 1j * np.exp(1j * turn), atol=0.03)


def test_data_without_sparse_events_gets_a_clear_message(dataset):
    with pytest.raises(InputError, match="no sparse events"):
        EventPlanner.fit(dataset)  # a pendulum
    play = room.dataset(episodes=3)
    for columns, reason in [([0, 1, 2, 0, 1, 2, 0], "rests"), ([3, 4, 5] * 2 + [3], "at a rate")]:
        train = replace(play.train, states=play.train.states[:, columns])
        with pytest.raises(InputError, match=f"no sparse events: no column .*{reason}"):
            EventPlanner.fit(replace(play, train=train))
    with pytest.raises(InputError, match="no sparse events"):
        EventPlanner.fit(room.dataset(episodes=3, rows=6))
