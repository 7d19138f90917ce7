"""The sections of a control page that show what an event planner found, and one episode's plan."""

from collections.abc import Sequence

import jax
import numpy as np

from experiments.reports.page import Plot, Section, Table, plain_label, plot_grid
from jaxwm.arrays import Json
from jaxwm.data.schema import Schema
from jaxwm.planning.events.model import BLOCKED
from jaxwm.planning.events.planner import EventPlanner

_FOUND = (
    "The planner found all of this in play data, from column numbers alone; the names are added "
    "here. A mover goes wherever the hand takes it. A light jumps between a few values. An "
    "operator is something that the agent does on purpose, and operators of one kind share what "
    "is learned. The share beside a mover is how often it blocks an event from a random place. A "
    "few percent can also come from arrangements that play never showed."
)
_RELATIONS = (("changes", "#2166ac"), ("carries along", "#67a9cf"), ("is blocked by", "#d6604d"))
_LONGEST_PLAN = 3  # operators of a plan that a row spells out


class Labels:
    """Words for columns, things and operators. Without a schema, columns go by their numbers."""

    def __init__(self, found: Json, schema: Schema | None) -> None:
        self._fields = [
            field.name for field in (schema.fields if schema else ()) for _ in range(field.size)
        ]
        self.things = [
            self._fields[thing["goal_columns"][0]].partition(".")[0]
            if schema
            else f"{thing['sort']} {index}"
            for index, thing in enumerate(found["things"])
        ]
        movers = sum(thing["sort"] == "mover" for thing in found["things"])
        self.operators = [
            f"move {self.things[index]}" if index < movers else self._switch(index, each["changes"])
            for index, each in enumerate(found["operators"])
        ]

    def _switch(self, index: int, changes: list[int]) -> str:
        return f"switch {self.things[changes[0]] if len(changes) == 1 else index}"

    def columns(self, columns: Sequence[int]) -> str:
        numbers = ", ".join(map(str, columns)) or "none"
        if not (self._fields and columns):
            return numbers
        return f"{numbers} ({', '.join(dict.fromkeys(self._fields[column] for column in columns))})"

    def of_things(self, things: Sequence[int]) -> str:
        return ", ".join(self.things[index] for index in things) or "-"


def event_sections(report: Json, planner: EventPlanner, schema: Schema | None) -> list[Section]:
    found, episode = report["discovered"], report["episodes"][report["story"]["episode"]]
    labels, events = Labels(found, schema), report["story"]["events"]
    hand = [
        (name, labels.columns(np.ravel(found["hand"][key]).tolist()))
        for key, name in (("axes", "position"), ("angles", "heading"), ("grips", "grip"))
    ]
    discovered: list[str | Table | Plot] = [
        _FOUND,
        Table("The hand", ("part", "columns"), hand),
        _things(found, labels),
        _operators(found, labels),
        _relations(found, labels),
        *_placements(planner, labels),
    ]
    goal = f"goal {episode['task_id']}" if episode["task_id"] else "a random goal"
    outcome = "solved" if episode["success"] else "not solved"
    summary = (
        f"Episode {report['story']['episode']} of traces.npz: {episode['controller']} on {goal}, "
        f"{outcome} in {episode['steps']} steps. After each event the planner keeps the rest of "
        "its plan if the model still expects it to work, and otherwise searches again."
    )
    steps: list[Table | Plot] = (
        [_steps(events, labels), _timeline(events, episode, labels)] if events else []
    )
    return [
        Section("What was discovered", discovered),
        Section("One episode, step by step", [summary, *steps]),
    ]


def _things(found: Json, labels: Labels) -> Table:
    rows = [
        (
            name,
            thing["sort"],
            ", ".join(map(str, thing["columns"])),
            labels.columns(thing["goal_columns"]),
            ", ".join(_value(level) for level in thing.get("levels", ())) or "any",
        )
        for name, thing in zip(labels.things, found["things"], strict=True)
    ]
    return Table(
        "Things", ("thing", "sort", "columns", "columns that a goal fixes", "values"), rows
    )


def _operators(found: Json, labels: Labels) -> Table:
    def blocker(each: Json) -> str:
        name = labels.things[each["thing"]]
        if "share" in each:
            return f"{name} ({each['share']:.0%})"
        thing = found["things"][each["thing"]]
        level = _value(thing["levels"][each["level"]])
        return f"{name} while column {thing['goal_columns'][0]} is {level}"

    rows = [
        (
            name,
            str(each["kind"]),
            f"{each['events']:,}",
            labels.of_things(each["changes"]),
            labels.of_things(each["carries"]),
            "; ".join(map(blocker, each["blocked_by"])) or "-",
        )
        for name, each in zip(labels.operators, found["operators"], strict=True)
    ]
    return Table(
        "Operators", ("operator", "kind", "events seen", *(name for name, _ in _RELATIONS)), rows
    )


def _relations(found: Json, labels: Labels) -> Plot:
    count = len(labels.operators)
    figure, [[axis]] = plot_grid(1, 1, height=1.6 + 0.24 * count)
    below = 0.8 / figure.get_figheight()
    axis.set_position((0.13, below, 0.72, 0.98 - below))
    keys = ("changes", "carries", "blocked_by")
    for key, (name, colour), marker, size in zip(
        keys, _RELATIONS, "ssx", (110, 160, 60), strict=True
    ):
        marks = [
            (each["thing"] if key == "blocked_by" else each, row)
            for row, operator in enumerate(found["operators"])
            for each in operator[key]
        ]
        if marks:
            axis.scatter(
                *np.transpose(marks), s=size, c=colour, marker=marker, label=name, zorder=3
            )
    axis.set_xticks(
        range(len(labels.things)), map(plain_label, labels.things), rotation=45, ha="right"
    )
    axis.set_yticks(range(count), map(plain_label, labels.operators))
    axis.set(xlim=(-0.6, len(labels.things) - 0.4), ylim=(count - 0.4, -0.6))
    axis.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return Plot.of(figure, "What each operator changes, what it carries along, and what blocks it")


def _placements(planner: EventPlanner, labels: Labels) -> list[str | Plot]:
    """Where the model lets one mover be put, in a plane through another of its kind."""
    spots, kinds, movers = (
        planner.spots,
        planner.layout.operators.kinds,
        planner.layout.things.movers,
    )
    if len(spots) < 2 or kinds[0] != kinds[1] or np.count_nonzero(movers.scale[0]) < 2:
        return []
    free = np.flatnonzero(movers.scale[0])
    order = free[np.argsort(spots[0].std(axis=0)[free])]
    across, up = order[-1], order[0]
    # Mover 1 takes the most central usual spot, and the others the farthest from it.
    usual = np.unique(spots[0], axis=0)
    usual = usual[np.abs(usual[:, up] - np.median(usual[:, up])) < 1]
    centre = usual[np.linalg.norm(usual - usual.mean(axis=0), axis=1).argmin()]
    distant = usual[np.argsort(-np.linalg.norm(usual - centre, axis=1))]
    places = np.resize(distant, spots[:, 0].shape)
    places[1] = centre
    offsets = np.linspace(-6, 6, 121), np.linspace(-1.5, 4.5, 61)
    targets = np.tile(centre, (len(offsets[1]), len(offsets[0]), 1))
    targets[..., across] += offsets[0]
    targets[..., up] += offsets[1][:, None]
    judge = jax.jit(jax.vmap(planner.model.judge, (None, None, 0)))
    plausibility = np.reshape(
        judge(places, 0, targets.reshape(-1, len(centre))).plausibility, targets.shape[:2]
    )

    figure, [[axis]] = plot_grid(1, 1)
    levels = np.linspace(2 * BLOCKED, 0, 7)
    shaded = axis.contourf(*offsets, plausibility, levels, cmap="Blues", extend="both")
    axis.plot(0, 0, "x", color="#d6604d", markersize=10, label=plain_label(labels.things[1]))
    names = (f"column {movers.columns[0, each]}, in steps of the hand" for each in (across, up))
    axis.set(xlabel=next(names), ylabel=next(names), aspect="equal")
    axis.legend(frameon=False)
    figure.colorbar(shaded, label="plausibility")
    text = f"Where the model believes that {labels.things[0]} can be put, around {labels.things[1]}"
    return [f"{text}. Darker is more plausible.", Plot.of(figure, text)]


def _steps(events: list[Json], labels: Labels) -> Table:
    def row(event: Json) -> tuple[str, ...]:
        where = "-"
        if "target" in event:
            why = "its goal" if event["to_goal"] else "for now"
            where = f"({', '.join(map(_value, event['target']))}), {why}"
        later = [labels.operators[operator] for operator in event["plan"][1:]]
        more = f", and {len(later) - _LONGEST_PLAN} more" if len(later) > _LONGEST_PLAN else ""
        ahead = ", ".join(later[:_LONGEST_PLAN]) + more or "-"
        ahead += "" if event["complete"] else " (short of the goal)"
        figures = (f"{value:,}" for value in (len(event["astray"]), event["model_calls"]))
        return str(event["step"]), labels.operators[event["operator"]], where, ahead, *figures

    header = ("step", "event", "to", "planned to follow", "things not at their goal", "model calls")
    return Table("The events that were attempted", header, list(map(row, events)))


def _timeline(events: list[Json], episode: Json, labels: Labels) -> Plot:
    count = len(labels.things)
    figure, [[axis]] = plot_grid(1, 1, height=1.2 + 0.2 * count)
    ends = [event["step"] for event in events[1:]] + [episode["steps"]]
    for event, end in zip(events, ends, strict=True):
        axis.barh(
            event["astray"], end - event["step"], 0.7, event["step"], color="#f4a582", zorder=2
        )
        axis.axvline(event["step"], color="0.4", linewidth=0.6)
    axis.set_yticks(range(count), map(plain_label, labels.things))
    axis.set(xlabel="environment steps", xlim=(0, episode["steps"]), ylim=(count - 0.4, -0.6))
    axis.set_title(
        "Things that were not at their goal as each event began", loc="left", fontsize=11
    )
    return Plot.of(figure, "Which things were not at their goal as each event began")


def _value(value: float) -> str:
    return f"{round(value, 4) + 0:.3g}"
