"""A control report in words and tables, for the terminal and for report.html."""

from pathlib import Path
from typing import Any

import numpy as np

from experiments.reports.page import Callout, Plot, Section, Table, plot_grid, write_report
from experiments.reports.terminal import Terminal, number

Report = dict[str, Any]
_PROTOCOL = (
    "The environment, its five goals, its step limit and its success flag are OGBench's own. A "
    "controller sees the observation and the goal observation. It knows which columns are cubes, "
    "which OGBench's published methods do not. Brackets hold 95% intervals."
)
_CONTROLLERS = {
    "planner": "beam search over moves that the proposal makes inside the world model",
    "rule": "the same moves, ordered by hand-written rules",
    "random": "the same moves, taking misplaced cubes to their goals in random order",
    "cem": "the cross-entropy method on raw actions in the world model, with a shaped cost",
    "nothing": "zero actions",
}


def publish(report: Report, out: Path, terminal: Terminal) -> None:
    settings, names = report["settings"], [each["name"] for each in report["controllers"]]
    success, effort, paired = _success(report), _effort(report), _paired(report)
    for table in (success, effort, paired):
        if table.rows:
            terminal.table(table.title, table.header, table.rows)
    terminal.say(report["verdict"])
    legend = "\n".join(f"{name}: {_CONTROLLERS[name]}" for name in names)
    failures = _failures(report)
    sections = [
        Section("Verdict", [Callout(report["verdict"]), _PROTOCOL, legend]),
        Section(
            "Results", [success, _progress_plot(report), effort, *[paired][: len(paired.rows)]]
        ),
        Section("Failed episodes", [failures if failures.rows else "None."]),
        Section("Settings", [Table("", ("setting", "value"), _settings(settings))]),
    ]
    terminal.say(write_report(out, report, f"Planning on {settings['task']}", sections))


def _rate(rate: Report) -> str:
    low, high = (100 * end for end in rate["interval"])
    return f"{100 * rate['solved'] / rate['episodes']:.1f} [{low:.0f}, {high:.0f}]"


def _success(report: Report) -> Table:
    rows = [
        (
            each["name"],
            *map(_rate, (*each["by_goal"], each)),
            f"{each['solved']} of {each['episodes']}",
        )
        for each in report["controllers"]
    ]
    header = ("controller", *(f"goal {goal}" for goal in range(1, 6)), "all", "solved")
    return Table("Success, in percent", header, rows)


def _effort(report: Report) -> Table:
    keys = ("mean_steps", "mean_model_calls", "ms_per_step", "ms_per_decision")
    rows = [(each["name"], *(number(each[key]) for key in keys)) for each in report["controllers"]]
    header = ("controller", "steps", "model calls", "ms per step", "ms per decision")
    return Table("Effort per episode (a decision is a move, or a CEM plan)", header, rows)


def _paired(report: Report) -> Table:
    def shown(figure: Report, scale: float) -> str:
        middle, low, high = (scale * x for x in (figure["difference"], *figure["interval"]))
        return f"{middle:+.1f} [{low:+.1f}, {high:+.1f}]"

    rows = [
        (each["against"], shown(each["success"], 100), shown(each["steps"], 1))
        for each in report["comparisons"]
    ]
    header = ("against", "success, points", "steps per episode")
    return Table("The planner minus each other controller, paired", header, rows)


def _failures(report: Report) -> Table:
    rows = [
        (
            each["controller"],
            *(str(value) for value in (each["task_id"], each["reset_seed"], index, each["steps"])),
            ", ".join(f"{100 * gap:.1f}" for gap in each["distances"]),
        )
        for index, each in enumerate(report["episodes"])
        if not each["success"]
    ]
    header = ("controller", "goal", "reset seed", "episode in traces.npz", "steps", "cm from goal")
    return Table(f"{len(rows)} of {len(report['episodes'])}", header, rows)


def _settings(settings: Report) -> list[tuple[str, str]]:
    return [
        (
            name,
            ", ".join(f"{k} {v}" for k, v in value.items())
            if isinstance(value, dict)
            else str(value),
        )
        for name, value in settings.items()
    ]


def _progress_plot(report: Report) -> Plot:
    figure, [[axis]] = plot_grid(1, 1)
    longest = max(each["steps"] for each in report["episodes"])
    for controller in report["controllers"]:
        own = [each for each in report["episodes"] if each["controller"] == controller["name"]]
        steps = sorted(each["steps"] for each in own if each["success"])
        shares = 100 * np.append(np.arange(len(steps) + 1), len(steps)) / len(own)
        axis.step([0, *steps, longest], shares, where="post", label=controller["name"])
    axis.set(xlabel="environment steps", ylabel="episodes solved, %", ylim=(-2, 102))
    axis.legend(frameon=False, loc="lower right")
    return Plot.of(figure, "The share of episodes solved within a number of steps")
