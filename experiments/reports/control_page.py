"""A control report in words and tables, for the terminal and for report.html."""

from pathlib import Path

import numpy as np

from experiments.reports.events_page import event_sections
from experiments.reports.page import Callout, Plot, Section, Table, plot_grid, write_report
from experiments.reports.terminal import Terminal, number
from jaxwm.arrays import Json
from jaxwm.ogbench.schemas import task_schema
from jaxwm.ogbench.tasks import TASKS
from jaxwm.planning.events.planner import EventPlanner

_PROTOCOL = (
    "The environment, its step limit and its success flag are OGBench's own, and {goals}. A "
    "controller sees the observation and the goal observation. Brackets hold 95% intervals."
)
_GOALS = {"official": "so are the five goals", "random": "each episode has a random start and goal"}
_TOLD = (
    "The cube planner and its comparators know which columns are cubes, which OGBench's published "
    "methods do not."
)
_CONTROLLERS = {
    "planner": "beam search over moves that the proposal makes inside the world model",
    "rule": "the same moves, ordered by hand-written rules",
    "random": "the same moves, taking misplaced cubes to their goals in random order",
    "cem": "the cross-entropy method on raw actions in the world model, with a shaped cost",
    "nothing": "zero actions",
    "events": "search over the events that it found in play data, told nothing of the task",
    "events-no-search": "the same policy and model, always taking the event that gets nearest",
    "events-no-preconditions": "the same search, believing that any event can happen at any time",
}


class ControlTerminal(Terminal):
    def validated(self, record: Json) -> None:
        if "event_loss" not in record:
            return super().validated(record)
        step, seconds, loss = (record[key] for key in ("step", "seconds", "event_loss"))
        self.say(f"update {step:>7,}  {seconds:>4.0f} s  event model's loss {number(loss)}")


def publish(report: Json, out: Path, terminal: Terminal, planner: EventPlanner | None) -> None:
    settings, names = report["settings"], [each["name"] for each in report["controllers"]]
    success, effort, paired = _success(report), _effort(report), _paired(report)
    for table in (success, effort, paired):
        if table.rows:
            terminal.table(table.title, table.header, table.rows)
    terminal.say(report["verdict"])
    notes = [_PROTOCOL.format(goals=_GOALS[settings["goals"]])]
    notes += [_TOLD] if "model" in settings else []
    notes.append("\n".join(f"{name}: {_CONTROLLERS[name]}" for name in names))
    schema = None if "disguise" in settings else task_schema(TASKS[settings["task"]])
    failures = _failures(report)
    sections = [
        Section("Verdict", [Callout(report["verdict"]), *notes]),
        Section(
            "Results", [success, _progress_plot(report), effort, *[paired][: len(paired.rows)]]
        ),
        *(event_sections(report, planner, schema) if planner else ()),
        Section("Failed episodes", [failures if failures.rows else "None."]),
        Section("Settings", [Table("", ("setting", "value"), _settings(settings))]),
    ]
    terminal.say(write_report(out, report, f"Planning on {settings['task']}", sections))


def _rate(rate: Json) -> str:
    low, high = (100 * end for end in rate["interval"])
    return f"{100 * rate['solved'] / rate['episodes']:.1f} [{low:.0f}, {high:.0f}]"


def _success(report: Json) -> Table:
    rows = [
        (
            each["name"],
            *map(_rate, (*each["by_goal"], each)),
            f"{each['solved']} of {each['episodes']}",
        )
        for each in report["controllers"]
    ]
    goals = (f"goal {index + 1}" for index in range(len(report["controllers"][0]["by_goal"])))
    header = ("controller", *goals, "all", "solved")
    return Table("Success, in percent", header, rows)


def _effort(report: Json) -> Table:
    keys = ("mean_steps", "mean_model_calls", "ms_per_step", "cpu_ms_per_step", "ms_per_decision")
    rows = [(each["name"], *(number(each[key]) for key in keys)) for each in report["controllers"]]
    header = (
        "controller",
        "steps",
        "model calls",
        "ms per step",
        "of it on the processor",
        "ms per decision",
    )
    return Table("Effort per episode (a decision is a move, an event, or a CEM plan)", header, rows)


def _paired(report: Json) -> Table:
    def shown(figure: Json, scale: float) -> str:
        middle, low, high = (scale * x for x in (figure["difference"], *figure["interval"]))
        return f"{middle:+.1f} [{low:+.1f}, {high:+.1f}]"

    rows = [
        (each["against"], shown(each["success"], 100), shown(each["steps"], 1))
        for each in report["comparisons"]
    ]
    header = ("against", "success, points", "steps per episode")
    return Table(f"{report['lead']} minus each other controller, paired", header, rows)


def _failures(report: Json) -> Table:
    rows = [
        (
            each["controller"],
            str(each["task_id"] or "random"),
            *(str(value) for value in (each["reset_seed"], index, each["steps"])),
            ", ".join(f"{100 * gap:.1f}" for gap in each["distances"]) or "-",
            str(each["wrong_buttons"]),
        )
        for index, each in enumerate(report["episodes"])
        if not each["success"]
    ]
    header = (
        "controller",
        "goal",
        "reset seed",
        "episode in traces.npz",
        "steps",
        "cm from goal",
        "wrong buttons",
    )
    return Table(f"{len(rows)} of {len(report['episodes'])}", header, rows)


def _settings(settings: Json) -> list[tuple[str, str]]:
    return [
        (
            name,
            ", ".join(f"{k} {v}" for k, v in value.items())
            if isinstance(value, dict)
            else str(value),
        )
        for name, value in settings.items()
    ]


def _progress_plot(report: Json) -> Plot:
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
