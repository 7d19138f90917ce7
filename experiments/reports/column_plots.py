"""One column of a user's data: its error by step, and measured against predicted."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from experiments.reports.page import Plot, plain_label
from jaxwm.arrays import Json
from jaxwm.evaluation.columns import BASELINE, LINEAR, USEFUL_SHARE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MODEL_COLOURS = ("#0b62c4", "#00797a", "#a23bb5", "#c4302b", "#7a5c1e")
_BASELINES: dict[str, Json] = {
    LINEAR: {"color": "#e08a00", "linestyle": "--"},
    BASELINE: {"color": "0.4", "linestyle": ":"},
}
_MEASURED: Json = {"color": "0.72", "linewidth": 3.0}
_SUBTITLE: Json = {"fontsize": "x-small", "color": "0.4"}
_TITLES = {"typical": "A typical prediction", "worst": "The worst", "long": "One long prediction"}
_ROW, _TOP, _GAP, _BOTTOM = 1.65, 0.85, 0.85, 0.5  # inches


def column_plot(column: Json, title: str, labels: Mapping[str, str], data: Json) -> Plot:
    """`labels` says whose lines are drawn, and what the legend calls them."""
    from matplotlib.figure import Figure

    rows = 2 if len(column["paths"]) > 2 else 1
    height = _TOP + rows * _ROW + (rows - 1) * _GAP + _BOTTOM
    figure = Figure(figsize=(11, height))
    margins = {"left": 0.095, "right": 0.97, "top": 1 - _TOP / height, "bottom": _BOTTOM / height}
    grid = figure.add_gridspec(rows, 3, wspace=0.4, hspace=_GAP / _ROW, **margins)
    places = [grid[0, 0], grid[0, 1], grid[0, 2], *[grid[rows - 1, :]] * (rows - 1)]
    axes = [figure.add_subplot(place) for place in places]
    colours = cycle(_MODEL_COLOURS)
    styles = {
        name: {"linewidth": 1.3, "label": plain_label(label)}
        | (_BASELINES.get(name) or {"color": next(colours), "zorder": 3})
        for name, label in labels.items()
    }

    _draw_errors(axes[0], column, styles)
    for axis, path in zip(axes[1:], column["paths"], strict=True):
        _draw_path(axis, path, column, styles, data)
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.tick_params(labelsize="small")
        axis.locator_params("x" if axis.get_yscale() == "log" else "both", nbins=5)
        axis.yaxis.set_major_formatter(lambda value, _: f"{value:.10g}")  # with no factor above
        axis.set_xlabel("steps ahead", fontsize="small")
    lines = [axes[1].lines[0], *axes[0].lines]
    figure.legend(handles=lines, loc="upper center", ncols=5, frameon=False, fontsize="small")
    return Plot.of(figure, f"{title}: the error by step, and measured against predicted")


def _draw_errors(axis: "Axes", column: Json, styles: Mapping[str, Json]) -> None:
    curves = {name: np.array(column["errors"][name]["by_step"], float) for name in styles}
    # A diverged model runs off the plot, so that it cannot flatten the others.
    reach = {name: np.nanmax(curve) for name, curve in curves.items()}
    sane = [each for each in reach.values() if each <= 4 * reach[BASELINE]]
    if not reach[BASELINE]:
        sane = [each for each in reach.values() if np.isfinite(each)]
    top = 1.08 * max(sane) or 1.0
    for name, curve in curves.items():
        dot = "o" * (len(curve) == 1)
        axis.plot(np.arange(len(curve)) + 1, curve.clip(max=10 * top), marker=dot, **styles[name])
    if not column["still"]:
        limit = USEFUL_SHARE * column["movement"]
        axis.axhline(limit, color="#bfe3c6", linewidth=2.5, zorder=1, label="useful below this")
    axis.set_ylim(0, top)
    if 0 < min(reach.values()) < top / 10:  # good models would all lie on the axis
        lowest = min(np.nanmin(curve) for curve in curves.values())
        axis.set_ylim(max(lowest, min(reach.values()) / 100) / 1.5, 1.5 * top)
        axis.set_yscale("log")
        axis.minorticks_off()
    axis.set_title("Error", fontsize="medium", loc="left", pad=16)
    axis.text(0, 1.03, "over all predictions", transform=axis.transAxes, **_SUBTITLE)
    unit = f" ({column['unit']})" if column["unit"] else ""
    axis.set_ylabel(plain_label(f"root mean square{unit}"), fontsize="small")


def _draw_path(
    axis: "Axes", path: Json, column: Json, styles: Mapping[str, Json], data: Json
) -> None:
    measured = np.array(path["measured"], float)
    steps, known = np.arange(len(measured)), ~np.isnan(measured[:, 0])
    low, high = measured[known].min(), measured[known].max()
    room = max(high - low, 2 * column["movement"] * (column["kind"] != "quaternion"))
    room = room or abs(high) * 1e-3 or 1.0
    axis.plot(steps[known], measured[known], **_MEASURED, label="measured")
    for name, predicted in path["predicted"].items():
        if name in styles:
            near = np.clip(np.array(predicted, float), low - 10 * room, high + 10 * room)
            axis.plot(steps, near, **styles[name])
    bottom, top = axis.get_ylim()
    axis.set_ylim(max(bottom, low - room), min(top, high + room))

    label = column["name"] + " (unwrapped)" * (column["kind"] == "angle")
    if column["kind"] == "quaternion":
        label = "quaternion"
        _name_lines(axis, [data["states"][at] for at in column["columns"]], measured[known][-1])
    axis.set_ylabel(plain_label(label if len(label) < 28 else f"…{label[-26:]}"), fontsize="small")
    episode = Path(path["label"]).name if "label" in path else f"episode {path['episode']}"
    where = plain_label(f"{episode}, from step {path['first_row']:,}").lstrip()
    axis.set_title(_TITLES[path["kind"]], fontsize="medium", loc="left", pad=16)
    axis.text(0, 1.03, where, transform=axis.transAxes, **_SUBTITLE)


def _name_lines(axis: "Axes", names: list[str], ends: np.ndarray) -> None:
    """Beside their `ends`, moved apart where they would overlap."""
    bottom, top = axis.get_ylim()
    height = -np.inf
    for at in np.argsort(ends):
        height = max((ends[at] - bottom) / (top - bottom), height + 0.08)
        name = plain_label(names[at][-4:])
        axis.text(1, height, name, transform=axis.transAxes, fontsize="x-small", va="center")
