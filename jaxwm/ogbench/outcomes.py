"""What the episodes of a control run show: rates, paired differences, and a verdict."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import binomtest

from jaxwm.evaluation.metrics import interval, resampled_means
from jaxwm.ogbench.protocol import GOALS, Episode

REPORT_VERSION = 1
Report = dict[str, Any]
_LISTED = (
    "controller",
    "task_id",
    "reset_seed",
    "success",
    "decisions",
    "model_calls",
    "distances",
    "wrong_buttons",
)
_PLANNERS = ("planner", "events")  # the first of them to run is compared with all others


def summarize(episodes: Sequence[Episode]) -> Report:
    """The measured part of report.json. Every controller must have met the same cases."""
    groups: dict[str, list[Episode]] = {}
    for episode in episodes:
        groups.setdefault(episode.controller, []).append(episode)
    lead = next((name for name in groups if name in _PLANNERS), None)
    comparisons = [_compare(groups[lead], groups[name]) for name in groups if lead and name != lead]
    return {
        "version": REPORT_VERSION,
        "controllers": [_controller(group) for group in groups.values()],
        "lead": lead,
        "comparisons": comparisons,
        "verdict": _verdict(comparisons),
        "episodes": [
            {name: getattr(episode, name) for name in _LISTED} | {"steps": len(episode.actions)}
            for episode in episodes
        ],
    }


def _rate(episodes: Sequence[Episode]) -> Report:
    solved = sum(episode.success for episode in episodes)
    ends = binomtest(solved, len(episodes)).proportion_ci(method="wilson")
    return {"solved": solved, "episodes": len(episodes), "interval": [float(end) for end in ends]}


def _controller(episodes: list[Episode]) -> Report:
    steps = sum(len(episode.actions) for episode in episodes)
    seconds = sum(episode.seconds for episode in episodes)
    by_goal = [[episode for episode in episodes if episode.task_id == goal] for goal in GOALS]
    decisions = sum(episode.decisions for episode in episodes)
    return {"name": episodes[0].controller, **_rate(episodes)} | {
        "by_goal": [_rate(own) for own in by_goal if own],
        "mean_steps": steps / len(episodes),
        "mean_model_calls": sum(episode.model_calls for episode in episodes) / len(episodes),
        "ms_per_step": 1000 * seconds / steps,
        "cpu_ms_per_step": 1000 * sum(episode.cpu_seconds for episode in episodes) / steps,
        "ms_per_decision": 1000 * seconds / decisions if decisions else None,
    }


def _compare(ours: list[Episode], theirs: list[Episode]) -> Report:
    """The planner minus the other. A failed episode counts with all of its steps."""
    pairs = list(zip(ours, theirs, strict=True))
    gains = np.array([int(a.success) - int(b.success) for a, b in pairs])
    steps = np.array([len(a.actions) - len(b.actions) for a, b in pairs], float)
    # Agresti and Min's interval for paired proportions stays honest when few pairs differ.
    won, lost, count = (gains > 0).sum() + 0.5, (gains < 0).sum() + 0.5, len(pairs) + 2
    margin = 1.96 * np.sqrt(won + lost - (won - lost) ** 2 / count) / count
    ends = np.clip((won - lost) / count + np.array([-margin, margin]), -1, 1)
    return {
        "against": theirs[0].controller,
        "success": {"difference": float(gains.mean()), "interval": ends.tolist()},
        "steps": {
            "difference": float(steps.mean()),
            "interval": interval(resampled_means(steps, np.arange(len(steps)))),
        },
    }


def _verdict(comparisons: list[Report]) -> str:
    if not comparisons:
        return "No verdict: it takes a planner and another controller on the same seeds."
    outcomes: dict[str, list[str]] = {}
    for each in comparisons:
        (low, high), (fewest, most) = each["success"]["interval"], each["steps"]["interval"]
        findings = [
            (low > 0, "succeeds more often than"),
            (high < 0, "succeeds less often than"),
            (most < 0, "takes fewer steps, with no clear difference in success, than"),
            (fewest > 0, "takes more steps, with no clear difference in success, than"),
            (True, "is not clearly different from"),
        ]
        outcome = next(words for holds, words in findings if holds)
        outcomes.setdefault(outcome, []).append(each["against"])
    not_beaten = [
        name
        for words, names in outcomes.items()
        if not words.startswith(("succeeds more", "takes fewer"))
        for name in names
    ]
    lead = "The model helped against every comparator."
    if not_beaten:
        lead = f"The model added nothing over: {', '.join(not_beaten)}."
    parts = (f"The planner {words} {' and '.join(names)}." for words, names in outcomes.items())
    return " ".join([lead, *parts])
