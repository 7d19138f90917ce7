"""The cart lab's report in words and tables, for the terminal and for report.html."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments.reports.cart_plots import map_plot, schedule_plot, traces_plot
from experiments.reports.page import Callout, Section, Table, write_report
from experiments.reports.terminal import Terminal, number
from jaxwm.cart.world import (
    FORCE_LIMIT,
    FORCE_WEIGHT,
    INTERVALS,
    POSITION_TOLERANCE,
    SPEED_TOLERANCE,
    SPEED_WEIGHT,
)

Report = dict[str, Any]

_RULES = (
    f"A case succeeds if, after all {INTERVALS} intervals, |x| < {POSITION_TOLERANCE} m and "
    f"|v| < {SPEED_TOLERANCE} m/s. Low cost is never a success. Cost sums x² + {SPEED_WEIGHT} v² + "
    f"{FORCE_WEIGHT} (u / {FORCE_LIMIT:g} N)² over the intervals; it states the objective and says "
    "nothing of physical safety. The ceiling is the same planner given the true dynamics of each "
    "world, which no real agent has; it takes no part in the verdict."
)


def publish(report: Report, out: Path, terminal: Terminal) -> None:
    current = [result for result in report["results"] if result["current"]]
    studies = [_sweep_table(report), _model_table(report)]
    verdicts = [f"{_title(result, report)}. {result['verdict']['text']}" for result in current]
    standing = [_exposure(report), f"Status: {report['status']}."]

    sections = [
        Section("Verdict", [*map(Callout, verdicts), *standing, *_conclusions(report)]),
        *(_result_section(result, report) for result in current),
        Section("Every failed case", [_failure_table(report)]),
        Section("Choosing a recipe, on the development starts", studies),
        Section("Success over many starts", [_map_text(report), map_plot(report["success_map"])]),
        Section("All results, each under its own recipe", [_history_table(report)]),
    ]
    location = write_report(out, report, "Cart lab: does the model help the agent act?", sections)

    for table in studies:
        terminal.table(table.title, table.header, table.rows)
    for result in current:
        terminal.say(f"{_title(result, report)}: {_recipe(result)}\n")
        for table in (_prediction_table(result), _control_table(result)):
            terminal.table(table.title, table.header, table.rows)
    terminal.say("\n".join([_map_text(report), *standing, location, "", *verdicts]))


def _title(result: Report, report: Report) -> str:
    if result["group"] == "transfer":
        return "Transfer cases"
    title = f"{result['group'].capitalize()} starts"
    if result["group"] != "reserved":
        return title
    first = result["number"] == report["exposure"]["first_result"]
    return f"{title} ({'first recipe' if first else 'already exposed, so no fresh test'})"


def _recipe(result: Report) -> str:
    recipe = result["recipe"]
    fitted = f"{recipe['model']} model, {recipe['coverage']} coverage, seed {recipe['seed']}"
    model = f"own model {result['own_model']}" if result["own_model"] else fitted
    own = f", own controller {result['own_controller']}" if result["own_controller"] else ""
    gains = " and ".join(f"{gain:g}" for gain in recipe["gains"])
    return f"{model}, horizon {recipe['horizon']}, beam {recipe['beam_width']}, gains {gains}{own}"


def _exposure(report: Report) -> str:
    exposure = report["exposure"]
    if exposure["exposed"]:
        first = report["results"][exposure["first_result"] - 1]
        text = f"The reserved starts are exposed. They were first opened with: {_recipe(first)}."
    else:
        text = "The reserved starts have not been opened; --reserved opens them."
    return text if report["saved"] else f"{text} Without --project, this run remembers nothing."


def _conclusions(report: Report) -> Iterator[str]:
    if report["conclusion"]:
        yield f"Your conclusion: {report['conclusion']}"
    for text in report["other_conclusions"]:
        yield f"An earlier or imported conclusion: {text}"


def _result_section(result: Report, report: Report) -> Section:
    parts: list[Any] = [f"Recipe: {_recipe(result)}.", _prediction_table(result)]
    if result["group"] != "reserved":  # its forecast is the development one again
        parts.append(schedule_plot(result))
    parts += [_control_table(result), _RULES, *traces_plot(result["episodes"])]
    return Section(_title(result, report), parts)


def _prediction_table(result: Report) -> Table:
    labels = {"one_step": "(a) one step, mean absolute", "rollout": "(b) end of 12 free steps"}
    errors = result["prediction"]
    rows = [(label, *map(number, errors[key].values())) for key, label in labels.items()]
    return Table("Position error (m)", ("result", *errors["one_step"]), rows)


def _case(episode: Report) -> tuple[str, ...]:
    x, v = episode["states"][-1]
    if (executed := len(episode["states"]) - 1) < INTERVALS:
        outcome = f"FAILED: bad force after {executed}"
    else:
        outcome = "success" if episode["success"] else "FAILED"
    start = "{:g}, {:g}".format(*episode["start"])
    figures = f"{x:.3f}", f"{v:.3f}", number(episode["cost"], 4), f"{episode['model_calls']:,}"
    return start, episode["world"], episode["controller"], outcome, *figures


_CASE_HEADER = (
    "start",
    "world",
    "controller",
    "outcome",
    "last x",
    "last v",
    "cost",
    "model calls",
)


def _control_table(result: Report) -> Table:
    starts = [episode["start"] for episode in result["episodes"]]
    worlds = [episode["world"] for episode in result["episodes"]]
    ordered = sorted(
        result["episodes"], key=lambda e: (starts.index(e["start"]), worlds.index(e["world"]))
    )
    return Table(
        "(c) Control (ceiling: planner on the true dynamics)",
        _CASE_HEADER,
        list(map(_case, ordered)),
    )


def _failure_table(report: Report) -> Table | str:
    rows = [
        (f"{result['number']} ({result['group']})", *_case(episode))
        for result in report["results"]
        for episode in result["episodes"]
        if not episode["success"]
    ]
    if not rows:
        return "No case of a recorded comparison failed. The sweep and the map count their own."
    return Table("From all recorded comparisons", ("result", *_CASE_HEADER), rows)


def _tally(row: Report) -> tuple[str, ...]:
    return (
        f"{row['successes']} of {row['cases']}",
        number(row["cost"], 4),
        f"{row['model_calls']:,.0f}",
    )


def _sweep_table(report: Report) -> Table:
    rows = [(row["coverage"], str(row["horizon"]), *_tally(row)) for row in report["sweep"]]
    header = ("coverage", "horizon", "successes", "mean cost", "model calls")
    return Table(f"Sweep: planning with the {report['recipe']['model']} model", header, rows)


def _model_table(report: Report) -> Table:
    rows = [
        (
            row["model"],
            *(" / ".join(map(number, errors.values())) for errors in row["prediction"].values()),
            *_tally(row)[:2],
        )
        for row in report["models"]
    ]
    header = ("model", "one step (m)", "12 steps (m)", "successes", "mean cost")
    return Table("What model quality buys (errors: nominal / changed world)", header, rows)


def _map_text(report: Report) -> str:
    grid = report["success_map"]
    counts = (
        f"{name} "
        + " and ".join(f"{sum(map(sum, rows))} ({world})" for world, rows in worlds.items())
        for name, worlds in grid["success"].items()
    )
    starts = len(grid["positions"]) * len(grid["speeds"])
    return f"Successes on a grid of {starts} starts, apart from the verdict: {'; '.join(counts)}."


def _history_table(report: Report) -> Table:
    rows = [
        (
            f"{result['number']}. {_title(result, report)}",
            _recipe(result),
            result["verdict"]["text"],
        )
        for result in report["results"]
    ]
    return Table("In the order in which they were recorded", ("result", "recipe", "verdict"), rows)
