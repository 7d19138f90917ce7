import numpy as np
import pytest

from jaxwm.cart.declared import CHANGED, NOMINAL
from jaxwm.cart.world import Traces, replay, run_cases
from jaxwm.errors import InputError


@pytest.mark.parametrize(
    ("world", "state", "force", "expected"),
    [
        (NOMINAL, (0, 0), 1, (0.01, 0.1)),
        (NOMINAL, (1, 0.5), -1, (1.0375, 0.375)),  # 0.5 + 0.1 * (-1 - 0.1 - 0.15)
        (CHANGED, (2, -1), 1.4, (1.9195, -0.805)),  # -1 + 0.1 * (1 + 0.35 + 0.6)
    ],
)
def test_a_step_matches_values_worked_by_hand(world, state, force, expected):
    assert world.step(np.float32([state]), force)[0] == pytest.approx(expected, abs=1e-15)


def test_cost_worked_by_hand():
    """A force of 0.8 N holds 1 m/s, so x goes 0.1, 0.2, ... 2."""
    traces = replay((0, 1), [0.8] * 20, NOMINAL)
    assert traces.cost[0] == pytest.approx(28.7 + 20 * 0.1 + 20 * 0.01 * 0.4**2)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_success_box_is_open_at_its_boundaries(sign):
    inside = np.nextafter([0.2, 0.3], 0)
    ends = sign * np.array([inside, (0.2, 0), (0, 0.3), (0.2, 0.3)])
    states = np.concatenate([np.zeros((4, 20, 2)), ends[:, None]], axis=1)  # inside until the end
    traces = Traces(states, np.zeros((4, 20)), np.full(4, 20), np.zeros(4))
    assert traces.success.tolist() == [True, False, False, False]


def test_19_intervals_at_the_goal_are_no_success_and_a_21st_is_never_run():
    short, whole, long = (replay((0, 0), [0.0] * count, NOMINAL) for count in (19, 20, 21))
    assert [trace.executed[0] for trace in (short, whole, long)] == [19, 20, 20]
    assert whole.success[0] and not short.success[0] and np.isnan(short.cost[0])


def test_low_cost_is_no_success():
    near_miss, costly = replay((0.2, 0), [0.0] * 20, NOMINAL), replay((0, 0), [2, -2] * 10, NOMINAL)
    late_kick = replay((0, 0), [0.0] * 18 + [2, 2], NOMINAL)
    assert late_kick.cost < costly.cost and costly.success and not late_kick.success
    assert not near_miss.success


@pytest.mark.parametrize("force", [np.nan, np.inf, 2.0000001, -3])
def test_a_bad_force_fails_its_case_alone_and_is_kept(force):
    traces = run_cases(lambda states: [force, 0], [(0, 0), (0, 0)], NOMINAL)
    assert traces.success.tolist() == [False, True] and traces.executed.tolist() == [0, 20]
    np.testing.assert_equal(traces.forces[0, 0], force)


def test_a_controller_gets_only_a_copy_of_the_observed_state():
    seen = []

    def cheat(*arguments):
        [states] = arguments
        seen.append(states.copy())
        states[:] = 0
        return np.zeros((1, 1))

    traces = run_cases(cheat, [(1, 0.5)], CHANGED)
    np.testing.assert_array_equal(np.concatenate(seen), traces.states[0, :20])
    assert not traces.success[0]
    with pytest.raises(InputError, match=r"must return shape \[2\]"):
        run_cases(lambda states: 0.0, [(0, 0), (1, 1)], NOMINAL)
