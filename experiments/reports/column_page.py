"""The report on a user's own data: a verdict, and then each column in its own unit."""

from collections.abc import Iterator

from experiments.reports.column_plots import column_plot
from experiments.reports.page import Details, Part, Section, Table, Verdict
from experiments.reports.terminal import Terminal, number, with_interval
from jaxwm.arrays import Json
from jaxwm.data.columns import listing, name_and_unit, shown
from jaxwm.data.log import counted
from jaxwm.evaluation.columns import BASELINE, LINEAR
from jaxwm.evaluation.verdict import duration, some_of

_UNFOLDED, _PLOTTED = 6, 100  # columns; each plot takes a fifth of a second
_STEPS = (1, 10, 100, 1000, 10_000)


def titled(column: Json) -> str:
    """A column's name, with the unit of its error unless the name gives it."""
    name, unit = shown(column["name"]), column["unit"]
    if column["kind"] == "quaternion":
        return f"{name} (degrees of rotation)"
    given = not unit or name_and_unit(name)[1] or name.lower().endswith(f"_{unit}")
    return name if given else f"{name} ({unit})"


def say(report: Json, terminal: Terminal) -> None:
    """The verdicts and the main table."""
    for model in _models(report):
        headline, *points = model["verdict"]
        terminal.say("\n  - ".join([f"\n{_prefix(report, model)}{headline}", *points]))
    table = _summary(report, intervals=False)
    terminal.say(f"\n{_scope(report['data'])}\n")
    terminal.table(table.title, table.header, table.rows)
    for note in _notes(report):
        terminal.say(note)


def sections(report: Json) -> list[Section]:
    """The page, down to the figures that pool all columns."""
    data, models = report["data"], _models(report)
    verdicts = [Verdict(_prefix(report, m) + m["verdict"][0], m["verdict"][1:]) for m in models]
    chosen = [
        Section(f"How {model['name']} was chosen", list(map(shown, choice)))
        for model in models
        if (choice := model["training"]["choice"])
    ]
    measured: list[Part] = [_scope(data), *_notes(report), _inputs(data)]
    if data["notes"]:
        measured.append(Details("What was found when the logs were read", data["notes"]))
    return [
        Section("Verdict", verdicts),
        Section("Errors", [_method(report), _summary(report, intervals=True), _legend(data)]),
        Section("Each column", list(_columns(report))),
        *chosen,
        Section("What was scored", measured),
    ]


def about_nmse(data: Json) -> str:
    """What the figures over all columns mean."""
    left_out = listing(data["left_out_of_nmse"], 8)
    return (
        "NMSE is the squared error of each column, divided by the square of half its range, and "
        "averaged over the columns. Training keeps the model with the lowest NMSE. A rollout is a "
        "prediction of many steps, and has diverged if its NMSE is above 1. The ranges are those "
        f"of {data['normalizer']}."
        + f" Left out as constant or noise: {left_out}."
        * bool(left_out)
    )


def _models(report: Json) -> list[Json]:
    return [model for model in report["models"] if model["name"] != BASELINE]


def _labels(report: Json) -> dict[str, str]:
    """Who has errors in the report, and what tables and plots call them."""
    models = _models(report)
    labels = {model["name"]: model["name"] if models[1:] else "model" for model in models}
    if report["linear"] and not all(model["is_linear_model"] for model in models):
        labels[LINEAR] = LINEAR
    return labels | {BASELINE: BASELINE}


def _prefix(report: Json, model: Json) -> str:
    return f"{shown(model['name'])}: " if _models(report)[1:] else ""


def _scope(data: Json) -> str:
    step = ""
    if data["time_step"]:
        unit = data["time_unit"] or "in the time column's unit (seconds, for dates)"
        step = f" A step is {data['time_step']:g} {unit}."
    return (
        f"Scored on {data['name']}: {counted(data['windows'], 'prediction')} of "
        f"{counted(data['horizon'], 'step')}, in {counted(data['episodes'], 'episode')}.{step}"
    )


def _inputs(data: Json) -> str:
    driven = f"driven by {listing(data['actions'])}" if data["actions"] else "with no actions"
    return f"The model predicts {listing(data['states'])}, {driven}."


def _notes(report: Json) -> Iterator[str]:
    data = report["data"]
    if short := data["episodes_too_short"]:
        yield f"Too short for a prediction of that length: {counted(short, 'episode')}."
    for model in _models(report):
        training = model["training"]
        name = model["name"] if _prefix(report, model) else "The model"
        if training["trained_on_episodes"] is None:
            yield f"{name} does not record its training data, so overlap cannot be checked."
        elif selected := training["selected_on_episodes"]:
            yield (
                f"{name} was chosen by its score on {some_of(selected, data['episodes'])}. "
                "For a stricter test, run jaxwm evaluate with --data on new logs."
            )
        if training["outside_range"] is None:
            yield f"{name} does not record its training range, so this data may lie outside it."


def _method(report: Json) -> str:
    data, most = report["data"], max(model["context"] for model in _models(report))
    given = "one measured row" if most == 1 else f"up to {most} measured rows"
    actions = " and the logged actions" * bool(data["actions"])
    text = (
        f"Each prediction starts from {given}{actions}, and runs for "
        f"{duration(data['horizon'], data)} with no further measurement. "
        '"Nothing changes" holds the last measured value.'
    )
    if (linear := report["linear"]) and LINEAR in _labels(report):
        text += (
            " The linear model was fitted to the training data, and starts from "
            f"{counted(linear['context'], 'row')}."
        )
    return text


def _legend(data: Json) -> str:
    text = (
        "Errors are root mean squares, in each column's own unit. A column's usual movement is "
        'its standard deviation or, if that is less, the largest error of "nothing changes". A '
        "prediction counts as useful until its error passes a third of that."
    )
    if groups := data["intervals_from"]:
        text += f" Brackets hold 95% intervals, from resampling {groups}."
    return text


def _useful(column: Json, name: str, horizon: int) -> str:
    steps = column["errors"][name]["useful_steps"]
    return "no movement" if steps is None else f"{'all ' * (steps == horizon)}{steps:,}"


def _summary(report: Json, intervals: bool) -> Table:
    labels, horizon = _labels(report), report["data"]["horizon"]
    models = [model["name"] for model in _models(report)]

    def error(figures: Json) -> str:
        against = figures.get("against", {}).values()
        loses = " (loses)" * any(each["outcome"] == "worse" for each in against)
        if intervals and against:
            return with_interval(figures["rms"], figures["interval"]) + loses
        return number(figures["rms"]) + loses

    rows = [
        (
            titled(column),
            *(error(column["errors"][name]) for name in labels),
            " / ".join(
                _useful(column, n, horizon) for n in models[: 1 if column["still"] else None]
            ),
        )
        for column in report["columns"]
    ]
    title = f"Error over {duration(horizon, report['data'])}, in each column's own unit"
    return Table(title, ("column", *labels.values(), "useful steps"), rows)


def _columns(report: Json) -> Iterator[Part]:
    data, labels, columns = report["data"], _labels(report), report["columns"]
    first = next(iter(labels))
    yield (
        "For each column: how the error grows along a prediction, a typical prediction (the "
        f"median{'' if len(_models(report)) == 1 else f' for {first}'}), the worst one and, where "
        "an episode is long enough, one long prediction such as jaxwm predict writes."
    )

    def strength(at: int) -> float:
        ours, theirs = (columns[at]["errors"][name]["rms"] for name in (first, BASELINE))
        return theirs / ours if ours and not columns[at]["still"] else float("inf")

    weakest = sorted(range(len(columns)), key=strength)
    if len(columns) > _UNFOLDED:
        yield f"The {_UNFOLDED} that the model predicts least well are open; click on any other."
    if len(columns) > _PLOTTED:
        yield f"The weakest {_PLOTTED} have plots, and report.json has the paths of all."
    steps = sorted({step for step in _STEPS if step < data["horizon"]} | {data["horizon"]})
    header = ("", *(f"step {step:,}" for step in steps), "all steps", "useful steps")
    for at, column in enumerate(columns):
        rows = [
            (
                label,
                *(number(column["errors"][name]["by_step"][step - 1]) for step in steps),
                with_interval(*(column["errors"][name][key] for key in ("rms", "interval"))),
                _useful(column, name, data["horizon"]),
            )
            for name, label in labels.items()
        ]
        parts: list[Part] = [Table("Error", header, rows)]
        if at in weakest[:_PLOTTED]:
            parts.insert(0, column_plot(column, titled(column), labels, data))
        yield Details(titled(column), parts, unfolded=at in weakest[:_UNFOLDED])
