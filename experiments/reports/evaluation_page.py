"""An evaluation report in words and tables, for the terminal and for report.html."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from experiments.reports import column_page
from experiments.reports.evaluation_plots import entries, history_plot, horizon_plot, paths_plot
from experiments.reports.page import Callout, Details, Part, Section, Table, write_report
from experiments.reports.terminal import Terminal, number, with_interval

Report = dict[str, Any]


def publish(
    report: Report, histories: Mapping[str, Sequence[Report]], out: Path, terminal: Terminal
) -> None:
    """Print the main tables and write both files. `histories` holds runs' validation records."""
    present = _own_data if "columns" in report else _task
    sections = present(report, terminal) + [
        Section(f"Training: {name}", [_ABOUT_HISTORY, history_plot(records)])
        for name, records in histories.items()
        if records
    ]
    title = f"World model evaluation: {report['data']['name']}"
    terminal.say(write_report(out, report | {"validations": dict(histories)}, title, sections))


def _task(report: Report, terminal: Terminal) -> list[Section]:
    """In the terms of the published study."""
    data, notes = report["data"], list(_notes(report))
    rollout, one_step, ratios, *doubts = tables = _nmse_tables(report)
    terminal.say(f"\n{_scope(data)}\n")
    for table in tables:
        terminal.table(table.title, table.header, table.rows)
    for note in notes:
        terminal.say(note)

    trained = [model for model in report["models"] if "examples" in model]
    return [
        Section("What was measured", [_scope(data), *map(Callout, notes), _DEFINITIONS]),
        Section(
            "Rollout error",
            [rollout, horizon_plot(report), _spread_table(report), _range_table(report)],
        ),
        Section("One-step error", [one_step]),
        Section("Paired comparisons", [ratios]),
        *([Section("Does disagreement foretell error?", doubts)] if doubts else []),
        Section("Where the error is", [_field_table(report), *_physical_tables(report)]),
        *(Section(f"Paths: {model['name']}", _paths(model, data)) for model in trained),
    ]


def _own_data(report: Report, terminal: Terminal) -> list[Section]:
    """Column by column, with the figures over all columns last."""
    rollout, *others = _nmse_tables(report)
    column_page.say(report, terminal)
    if len(report["models"]) > 2:
        terminal.table(rollout.title, rollout.header, rollout.rows)
    more = Details("More figures", [horizon_plot(report), *others, *_physical_tables(report)])
    pooled: list[Part] = [column_page.about_nmse(report["data"]), rollout, more]
    return [*column_page.sections(report), Section("All columns in one figure", pooled)]


def _nmse_tables(report: Report) -> list[Table]:
    return [
        _error_table(report, "rollout", f"{report['data']['horizon']}-step rollout NMSE"),
        _error_table(report, "one_step", "One-step NMSE"),
        _ratio_table(report),
        *(_uncertainty_table(model) for model in report["models"] if "uncertainty" in model),
    ]


_DEFINITIONS = (
    "NMSE is the mean squared error of the normalised state. A rollout runs open loop from the "
    "observed rows with the recorded actions. A window has diverged if its NMSE is above 1 or not "
    "finite; it stays in every figure. Brackets hold 95% intervals from resampling episodes."
)
_ABOUT_HISTORY = (
    "A lower one-step error need not bring a lower rollout error, so the rollout error alone "
    "chooses the best model."
)


def _uncertainty_table(model: Report) -> Table:
    found = model["uncertainty"]
    rows = [
        (f"fifth {index}", number(part["uncertainty"]), number(part["nmse"]))
        for index, part in enumerate(found["by_fifth"], 1)
    ]
    title = f"{model['name']}: rank correlation {number(found['rank_correlation'], 2)}"
    return Table(title, ("windows by disagreement", "median disagreement", "median NMSE"), rows)


def _subsets(data: Report) -> list[str]:
    return [data["subset"]["name"]] if data["subset"] else []


def _scope(data: Report) -> str:
    inside = "".join(f" ({data[f'{name}_windows']:,} {name})" for name in _subsets(data))
    return (
        f"{data['name']}, {data['source']} data: {data['episodes']:,} episodes, "
        f"{data['transitions']:,} transitions, and {data['windows']:,} of "
        f"{data['windows_available']:,} windows of {data['horizon']:,} steps{inside}. "
        f"Normaliser: {data['normalizer']}."
    )


def _notes(report: Report) -> Iterator[str]:
    data = report["data"]
    if subset := data["subset"]:
        yield f"A window is {subset['name']} if {subset['meaning']} in its true states."
    if short := data["episodes_too_short"]:
        yield f"{short:,} episodes are shorter than a window, and count in one-step error only."
    for model in report["models"]:
        if (training := model.get("training")) is None:
            continue
        name, of_these = model["name"], f"of these {data['episodes']:,} episodes"
        if diverged := model["rollout"]["diverged"]:
            yield f"{name} diverged in {diverged:,} of {data['windows']:,} windows."
        if training["trained_on_episodes"] is None:
            yield f"{name} does not record its training data, so overlap cannot be checked."
        elif seen := training["trained_on_episodes"]:
            yield f"Warning: {name} was trained on {seen:,} {of_these}; its scores flatter it."
        elif seen := training["selected_on_episodes"]:
            yield f"{name} was validated during training on {seen:,} {of_these}."
        if training["source"] not in (None, data["source"]):
            yield f"{name} was trained on {training['source']} data."


def _error_table(report: Report, key: str, title: str) -> Table:
    subsets = _subsets(report["data"])
    rows = [
        (
            model["name"],
            with_interval(model[key]["mean"], model[key]["mean_interval"]),
            number(model[key]["median"]),
            f"{model[key]['diverged']:,} ({model[key]['diverged_share']:.2%})",
            *(with_interval(model[key][f"{s}_mean"], model[key][f"{s}_interval"]) for s in subsets),
        )
        for model in entries(report)
    ]
    return Table(
        title, ("model", "mean", "median", "diverged", *(f"{name} mean" for name in subsets)), rows
    )


def _ratio_table(report: Report) -> Table:
    order = [model["name"] for model in entries(report)]
    subsets = _subsets(report["data"])
    keys = ("rollout", *(f"rollout_{name}" for name in subsets), "one_step")
    rows = [
        (pair["model"], pair["against"], *(with_interval(*pair[key].values()) for key in keys))
        for pair in report["comparisons"]
        if order.index(pair["model"]) < order.index(pair["against"])
    ]
    header = ("model", "against", "rollout", *(f"rollout, {name}" for name in subsets), "one-step")
    return Table("How many times lower the model's mean error is", header, rows)


def _spread_table(report: Report) -> Table:
    rows = [
        (model["name"], *map(number, model["rollout"]["spread_of_32_windows"]))
        for model in report["models"]
    ]
    title = "What the mean of only 32 windows, as in the published study, could read"
    return Table(title, ("model", "5th percentile", "95th percentile"), rows)


def _range_table(report: Report) -> Table:
    rows = [
        (model["name"], number(model["rollout"]["largest_state"])) for model in report["models"]
    ]
    title = "How far predictions stray (the normaliser's data reaches 1)"
    return Table(title, ("model", "largest normalised value"), rows)


def _field_table(report: Report) -> Table:
    parts = ["all", *_subsets(report["data"])]

    def cell(model: Report, field: str) -> str:
        errors = model["rollout"]["by_field"][field]
        return " / ".join(number(errors[part]) for part in parts)

    models, fields = report["models"], [field["name"] for field in report["data"]["fields"]]
    rows = [(field, *(cell(model, field) for model in models)) for field in fields]
    header = ("state group", *(model["name"] for model in models))
    return Table(f"Rollout NMSE: {' / '.join(parts)} windows", header, rows)


def _physical_tables(report: Report) -> Iterator[Table]:
    models = entries(report)
    for key, step in (("rollout", report["data"]["horizon"]), ("one_step", 1)):
        rows = []
        for field, errors in models[0][key]["by_field"].items():
            if "last_step" in errors:
                figures = [model[key]["by_field"][field]["last_step"] for model in models]
                cells = (f"{number(each['mean'])} / {number(each['median'])}" for each in figures)
                rows.append((f"{field} ({figures[0]['unit']})", *cells))
        if rows:
            header = ("state group", *(model["name"] for model in models))
            yield Table(f"Error at step {step:,}, all windows: mean / median", header, rows)


def _paths(model: Report, data: Report) -> list[Any]:
    typical, worst = (
        f"episode {example['episode']} from row {example['first_row']}, "
        f"NMSE {number(example['nmse'])}"
        for example in model["examples"]
    )
    text = (
        f"Solid lines are true and dashed ones predicted, in stored units. Above, the median "
        f"window ({typical}); below, the worst ({worst}). The last column shows the group that "
        "the worst window gets most wrong. A prediction far from the truth runs off its plot."
    )
    return [text, paths_plot(model["examples"], data["fields"])]
