"""The plots of the cart lab's report."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from experiments.reports.page import Plot, plot_grid
from jaxwm.cart.declared import worlds_of
from jaxwm.cart.results import scheduled_positions
from jaxwm.cart.world import FORCE_LIMIT, INTERVAL, INTERVALS, POSITION_TOLERANCE, SPEED_TOLERANCE

MAX_PLOTTED_STARTS = 6
_COLOURS = {"planner": "#1f77b4", "feedback": "#e07b00", "ceiling": "0.6", "own": "#8e44ad"}
_DASHES = ("-", "--", ":")
_END = INTERVALS * INTERVAL


def traces_plot(episodes: Sequence[dict[str, Any]]) -> Iterator[Plot | str]:
    """Position, speed and force over time: a row per start, and a line style per world."""
    starts = list(dict.fromkeys(episode["start"] for episode in episodes))
    worlds = list(dict.fromkeys(episode["world"] for episode in episodes))
    if len(starts) > MAX_PLOTTED_STARTS:
        yield f"The first {MAX_PLOTTED_STARTS} starts are plotted; report.json has every trace."
    starts = starts[:MAX_PLOTTED_STARTS]
    figure, axes = plot_grid(len(starts), 3, 2.7)
    for (position, speed, force), start in zip(axes, starts, strict=True):
        for episode in reversed([e for e in episodes if e["start"] == start]):
            states = np.array(episode["states"])
            times = np.arange(len(states)) * INTERVAL
            style = {
                "color": _COLOURS[episode["controller"]],
                "linestyle": _DASHES[worlds.index(episode["world"])],
                "linewidth": 1.3,
            }
            ending = (
                {}
                if episode["success"]
                else {"marker": "X", "markevery": [-1], "mfc": "red", "mec": "red"}
            )
            position.plot(times, states[:, 0], **style, **ending)
            speed.plot(times, states[:, 1], **style, **ending)
            forces = episode["forces"][: len(times) - 1]
            force.plot(np.repeat(times, 2)[1:-1], np.repeat(forces, 2), **style)
        for axis, limit in ((position, POSITION_TOLERANCE), (speed, SPEED_TOLERANCE)):
            axis.fill_between([_END - 0.05, _END + 0.05], -limit, limit, color="#8fd19e")
        position.set(ylabel="from {:g} m, {:g} m/s\nposition (m)".format(*start))
        speed.set(ylabel="speed (m/s)")
        force.set(ylabel="force (N)", yticks=[-FORCE_LIMIT, 0, FORCE_LIMIT])
    for axis in axes.flat:
        axis.set(xticks=[0, _END / 2, _END], xlabel="time (s)")

    key = axes[0, 0]
    for name in dict.fromkeys(episode["controller"] for episode in episodes):
        key.plot([], color=_COLOURS[name], label=name)
    for world, dashes in zip(worlds, _DASHES, strict=False):
        key.plot([], color="black", linestyle=dashes, linewidth=1, label=world)
    key.plot([], "s", color="#8fd19e", label="success box")
    key.plot([], "X", color="red", label="failed")
    figure.legend(loc="upper center", ncols=9, frameon=False, borderaxespad=0)
    yield Plot.of(figure, "Position, speed and force over time, with the success box")


def schedule_plot(result: dict[str, Any]) -> Plot:
    figure, axes = plot_grid(1, 1, 2.2)
    axis, predicted = axes[0, 0], np.array([0, *result["predicted_rollout"]], float)
    for world, dashes in zip(worlds_of(result["group"]), _DASHES, strict=False):
        axis.plot(
            [0, *scheduled_positions(world)], dashes, color="black", label=f"true, {world.name}"
        )
    axis.plot(predicted, "o", color=_COLOURS["planner"], label="model")
    axis.set(
        xlabel="step of the free rollout: +1 N for six steps, then -1 N", ylabel="position (m)"
    )
    axis.legend(frameon=False, loc="upper left")
    return Plot.of(figure, "The model's free rollout against the true positions")


def map_plot(grid: dict[str, Any]) -> Plot:
    """Where the two controllers agree, and where only one succeeds."""
    planner, feedback = grid["success"]["planner"], grid["success"]["feedback"]
    positions, speeds = np.meshgrid(grid["positions"], grid["speeds"], indexing="ij")
    kinds = (
        ("both succeed", True, True, "o", "#8fd19e"),
        ("planner only", True, False, "^", _COLOURS["planner"]),
        ("feedback only", False, True, "v", _COLOURS["feedback"]),
        ("both fail", False, False, "x", "red"),
    )
    figure, axes = plot_grid(1, len(planner), 3.0)
    for axis, world in zip(axes.flat, planner, strict=True):
        for label, planned, fed_back, marker, colour in kinds:
            here = np.equal(planner[world], planned) & np.equal(feedback[world], fed_back)
            axis.plot(positions[here], speeds[here], marker, color=colour, label=label)
        axis.set(xlabel=f"start position (m), {world} world", ylabel="start speed (m/s)")
        axis.set_yticks([-1, 0, 1])
    figure.legend(
        handles=axes[0, 0].lines, loc="upper center", ncols=4, frameon=False, borderaxespad=0
    )
    return Plot.of(figure, "Success of each controller over a grid of starts")
