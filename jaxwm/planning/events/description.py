"""What an event planner found and what a controller did, as plain values for reports."""

import numpy as np

from jaxwm.arrays import Json
from jaxwm.planning.events.control import EventController
from jaxwm.planning.events.cutting import TOLERANCE, Situation
from jaxwm.planning.events.model import Tables
from jaxwm.planning.events.operators import Layout

_WORTH_NAMING = 0.02  # share of an operator's events that a mover has to block


def describe(layout: Layout, tables: Tables, hindrances: np.ndarray) -> Json:
    """Things and operators are numbered as they are listed, and movers come first in both."""
    hand, things, operators = layout
    movers = len(things.movers.columns)

    def thing(index: int) -> Json:
        columns = {"columns": np.flatnonzero(things.owner == index).tolist()}
        if index < movers:
            placed = things.movers.columns[index][things.movers.scale[index] != 0]
            return {"sort": "mover"} | columns | {"goal_columns": placed.tolist()}
        light = index - movers
        values = (
            np.unique(things.levels[light]) - things.lights.offset[light]
        ) / things.lights.scale[light]
        return (
            {"sort": "light"}
            | columns
            | {
                "goal_columns": [int(things.lights.columns[light])],
                "levels": values.tolist(),
            }
        )

    def operator(index: int) -> Json:
        changes = [index]
        if index >= movers:
            changes = (movers + np.flatnonzero(operators.switches[index - movers])).tolist()
        by_lights = [
            {"thing": movers + light, "level": level}
            for light, level in np.argwhere(~tables.allowed[index]).tolist()
        ]
        by_movers = [
            {"thing": mover, "share": share}
            for mover, share in enumerate(hindrances[index].tolist())
            if share >= _WORTH_NAMING
        ]
        return {
            "kind": int(operators.kinds[index]),
            "events": int(operators.counts[index]),
            "changes": changes,
            "carries": np.flatnonzero(tables.carries[index]).tolist(),
            "blocked_by": by_lights + by_movers,
            "symmetries": operators.harmonics[index].tolist(),
        }

    return {
        "hand": {
            name: getattr(hand, name).columns.tolist() for name in ("axes", "angles", "grips")
        },
        "things": [thing(index) for index in range(movers + len(things.levels))],
        "operators": [operator(index) for index in range(len(operators.counts))],
    }


def story(controller: EventController) -> list[Json]:
    """Each event that a controller attempted, with the plan whose first step it was."""
    problem, things = controller.carry.problem, controller.skills.layout.things

    def astray(now: Situation) -> list[int]:
        misplaced = np.linalg.norm(now.places - problem.goal.places, axis=1) > TOLERANCE
        return np.flatnonzero(np.append(misplaced, now.levels != problem.goal.levels)).tolist()

    def event(choice: int) -> Json:
        operator, target = int(problem.operators[choice]), problem.targets[choice]
        if operator >= len(problem.goal.places):
            return {"operator": operator}
        _, scale, offset = (part[operator] for part in things.movers)
        return {
            "operator": operator,
            "target": ((target - offset)[scale != 0] / scale[scale != 0]).tolist(),
            "to_goal": bool(np.linalg.norm(target - problem.goal.places[operator]) <= TOLERANCE),
        }

    return [
        event(attempt.plan.choices[0])
        | {
            "step": attempt.step,
            "astray": astray(attempt.start),
            "plan": problem.operators[list(attempt.plan.choices)].tolist(),
            "complete": attempt.plan.complete,
            "model_calls": attempt.plan.model_calls,
        }
        for attempt in controller.carry.attempts
    ]
