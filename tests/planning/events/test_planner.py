"""The whole planner, fitted to the made-up room."""

import chex
import numpy as np
import pytest
import torch

from bridge.events import load_planner, save_planner
from jaxwm.errors import InputError
from jaxwm.models.network import MlpSizes
from jaxwm.planning.events.description import story
from jaxwm.planning.events.planner import EventPlanner, EventRecipe
from jaxwm.planning.events.search import EventSearch
from jaxwm.progress import Progress
from jaxwm.training.recipes import Phase, Recipe
from tests.planning.events import room

SHORT = {"optimizer": "adamw", "ema_decay": 0.9}
RECIPE = EventRecipe(
    policy=Recipe("test", (Phase(10, 128, 6e-3, 1500),), network=MlpSizes((96, 96)), **SHORT),
    model=Recipe("test", (Phase(1, 64, 5e-3, 200),), **SHORT),
)
START, GOAL = room.state(locked=1), room.state(lamp=1, locked=1, door=room.OPEN)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A planner whose training was stopped once its model was saved, and what it said then."""

    def interrupt(activity, done, total):
        if total == RECIPE.policy.phases[0].updates:
            raise KeyboardInterrupt

    dataset, out, progress, said = room.dataset(), tmp_path_factory.mktemp("fit"), Progress(), []
    progress.advance = interrupt
    with pytest.raises(KeyboardInterrupt):
        EventPlanner.fit(dataset, RECIPE, out=out, progress=progress)
    progress = Progress()
    progress.say = said.append
    return EventPlanner.fit(dataset, RECIPE, out=out, progress=progress), said


def run(planner, goal, steps, **search):
    """The last state, the column that each attempt was to change, and the controller."""
    act, now = planner.controller(goal, search=EventSearch(**search)), START
    for _ in range(steps):
        now = room.step(now, act(now))
    found = planner.describe()
    changed = [found["operators"][each["operator"]]["changes"][0] for each in story(act)]
    return now, [found["things"][thing]["columns"][0] for thing in changed], act


def test_it_unlocks_first_then_opens_the_door_and_locks_it_again(fitted):
    planner, said = fitted
    assert "Resuming at update 200 of 200." in said
    now, events, act = run(planner, GOAL, 220)
    assert [each for each in events if each != room.LAMP] == [room.LOCKED, room.DOOR, room.LOCKED]
    assert len(story(act)[0]["plan"]) == 4 and not act.is_stuck
    np.testing.assert_allclose(now[3:], GOAL[3:], atol=room.STEP)
    assert not act(now).any()


def test_it_fails_without_preconditions_and_without_search(fitted):
    goal = room.state(locked=1, door=room.OPEN)
    now, events, _ = run(fitted[0], goal, 100, preconditions=False)
    assert set(events) == {room.DOOR} and now[room.DOOR] == pytest.approx(room.SHUT)
    now, events, _ = run(fitted[0], GOAL, 1, look_ahead=False)
    assert events == [room.LAMP]


def test_a_search_that_reaches_its_limit_ends_and_is_not_repeated(fitted):
    goal = room.state(locked=1, door=room.OPEN)
    now, events, act = run(fitted[0], goal, 30, careful_limit=1, greedy_limit=0)
    assert act.is_stuck and not events and 0 < act.model_calls < 10
    np.testing.assert_array_equal(now, START)


def test_one_file_holds_it_and_a_wrong_file_is_refused(fitted, tmp_path):
    planner, path = fitted[0], tmp_path / "planner.pt"
    save_planner(planner, path)
    loaded = load_planner(path)
    chex.assert_trees_all_equal(loaded, planner)
    np.testing.assert_array_equal(*(each.controller(GOAL)(START) for each in (loaded, planner)))

    payload = torch.load(path, weights_only=True)
    payload["model"]["layout.hand.axes.columns"] += 7
    for wrong, message in [
        (payload, "not those of an event planner"),
        ({}, "not an event planner"),
    ]:
        torch.save(wrong, path)
        with pytest.raises(InputError, match=message):
            load_planner(path)


@pytest.mark.parametrize(
    ("state", "message"), [(np.zeros(3), r"shape \[7\]"), ([np.nan] * 7, "finite"), ("a", "array")]
)
def test_a_bad_goal_or_observation_is_refused(fitted, state, message):
    for use in (fitted[0].controller, fitted[0].controller(GOAL)):
        with pytest.raises(InputError, match=message):
            use(state)
