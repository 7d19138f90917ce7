"""Search in an exact model of Lights Out, whose shortest plans are known."""

import numpy as np
import pytest

from jaxwm.planning.events.cutting import Situation
from jaxwm.planning.events.model import EventModel, Tables
from jaxwm.planning.events.search import EventSearch, Problem, find_plan

CELLS = np.argwhere(np.ones((3, 3)))
FLIPS = (np.abs(CELLS[:, None] - CELLS).sum(axis=2) <= 1).astype(np.int8)
MODEL = EventModel(
    Tables(
        kinds=np.ones((9, 1), np.float32),
        sites=np.zeros((9, 2), np.float32),
        allowed=np.ones((9, 9, 2), bool),
        outcomes=FLIPS[..., None] ^ np.arange(2, dtype=np.int8),
        carries=np.zeros((9, 0), bool),
    ),
    {},
)


def plan_for(presses, search):
    dark = Situation(np.zeros(9, np.int8), np.zeros((0, 2), np.float32))
    goal = dark._replace(levels=(FLIPS[presses].sum(axis=0) % 2).astype(np.int8))
    events = np.arange(9), MODEL.tables.sites, np.zeros(9, np.float32)
    return find_plan(MODEL, Problem(goal, np.zeros(0, np.float32), *events, True), dark, search, 0)


@pytest.mark.parametrize("careful_limit", [100_000, 1])
def test_plans_are_shortest_by_a_star_and_by_greed_with_shortening(careful_limit):
    # On this board, one set of presses alone leads to each state.
    for presses in ([4], [0, 2, 3, 7], [0, 1, 2, 3, 5, 6, 8], list(range(9))):
        plan = plan_for(presses, EventSearch(careful_limit))
        assert plan.complete and sorted(plan.choices) == presses


def test_at_its_limits_it_gives_the_nearest_plan_that_it_has_seen():
    plan = plan_for([0, 8, 2], EventSearch(1, 1))
    assert not plan.complete and plan.model_calls == 18 and plan.choices[0] in (0, 2, 8)
