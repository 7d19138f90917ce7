"""The contents of the lab's report.json."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from jaxwm.cart.declared import worlds_of
from jaxwm.cart.project import Project
from jaxwm.cart.results import Episode, Result
from jaxwm.cart.studies import model_study, prediction_errors, success_map, sweep
from jaxwm.cart.verdict import verdict
from jaxwm.models.base import WorldModel

REPORT_VERSION = 1


def lab_report(
    project: Project, current: Sequence[Result], own_model: WorldModel | None = None
) -> dict[str, Any]:
    """Every result of `project`, with the `current` ones marked, and studies of its recipe."""
    first, recipe = project.first_reserved, project.recipe
    results: list[dict[str, Any]] = [
        {"number": number, "current": result in current} | _describe(result)
        for number, result in enumerate(project.results, 1)
    ]
    shown = [results[project.results.index(result)] for result in current]
    return {
        "version": REPORT_VERSION,
        "recipe": asdict(recipe),
        "status": project.status,
        "conclusion": project.conclusion,
        "other_conclusions": project.other_conclusions,
        "exposure": {
            "exposed": first is not None,
            "first_result": first and project.results.index(first) + 1,
            "first_recipe": first and asdict(first.recipe),
        },
        "episodes": [
            e for result in shown if result["group"] != "transfer" for e in result["episodes"]
        ],
        "results": results,
        "sweep": sweep(recipe),
        "models": model_study(recipe),
        "success_map": success_map(recipe, own_model),
    }


def _describe(result: Result) -> dict[str, Any]:
    return {
        "group": result.group,
        "recipe": asdict(result.recipe),
        "own_model": result.own_model,
        "own_controller": result.own_controller,
        "prediction": prediction_errors(result.forecast, worlds_of(result.group)),
        "predicted_rollout": result.forecast.rollout,
        "episodes": [{"group": result.group} | _episode(e) for e in result.episodes],
        "verdict": verdict(result)._asdict(),
    }


def _episode(episode: Episode) -> dict[str, Any]:
    traces, world = episode.traces(), episode.world
    where = {"world": world.name, "mass": world.mass, "drag": world.drag}
    return asdict(episode) | where | {"states": traces.states[0, : traces.executed[0] + 1].tolist()}
