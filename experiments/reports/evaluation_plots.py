"""The plots of an evaluation report."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from experiments.reports.page import Plot, plain_label, plot_grid
from jaxwm.evaluation.columns import BASELINE

_CEILING = 1e3  # errors above it run off the plot, so one diverged model cannot flatten the rest
_COLUMNS_PER_PANEL = 4


def entries(report: dict[str, Any]) -> list[dict[str, Any]]:
    """The models, then the linear one if there is one, and then "nothing changes"."""
    *models, unchanged = report["models"]
    return [*models, *filter(None, [report.get("linear")]), unchanged]


def horizon_plot(report: dict[str, Any]) -> Plot:
    parts = list(report["models"][0]["rollout"]["by_step"])
    figure, axes = plot_grid(1, len(parts), 3.6, sharey=True)
    for axis, key in zip(axes.flat, parts, strict=True):
        for model in entries(report):
            errors = _drawable(model["rollout"]["by_step"][key])
            style = {"color": "0.5", "linestyle": ":"} if model["name"] == BASELINE else {}
            axis.plot(np.arange(len(errors)) + 1, errors, label=plain_label(model["name"]), **style)
        axis.set(title=f"{key.capitalize()} windows", xlabel="step", ylabel="mean NMSE")
        axis.tick_params(labelleft=True)
    _log_scale(axes[0, 0])
    axes[0, 0].legend(frameon=False, fontsize="small", loc="lower right")
    return Plot.of(figure, "Mean error against the step of the rollout")


def history_plot(records: Sequence[dict[str, Any]]) -> Plot:
    figure, axes = plot_grid(1, 1)
    axis, steps = axes[0, 0], [record["step"] for record in records]
    keys = (key for key in records[-1] if re.fullmatch(r"(rollout|one_step)\w*_nmse", key))
    for key in keys:
        label = key.removesuffix("_nmse").replace("_", " ")
        axis.plot(steps, _drawable([record.get(key) for record in records]), "o-", label=label)
    if best := [record["step"] for record in records if record["best"]]:
        axis.axvline(best[-1], color="0.5", linestyle=":", label="best")
    axis.set(xlabel="update", ylabel="validation NMSE")
    _log_scale(axis)
    axis.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 0.99))
    return Plot.of(figure, "One-step and rollout error at each validation")


def paths_plot(examples: Sequence[dict[str, Any]], fields: Sequence[dict[str, Any]]) -> Plot:
    """One row per example, and one column per position and for the worst-predicted group."""
    panels, positions = _panels(fields)
    worst = np.nan_to_num(
        np.abs(np.subtract(examples[-1]["predicted"], examples[-1]["true"])), nan=np.inf
    )
    most_wrong = max(panels, key=lambda name: np.median(worst[:, panels[name]].max(axis=1)))
    others = [name for name in positions or panels if name != most_wrong]
    shown = [*others[:3], most_wrong]

    figure, axes = plot_grid(len(examples), len(shown), 2.5, sharex=True)
    for row, example in zip(axes, examples, strict=True):
        true, predicted = np.array(example["true"]), np.array(example["predicted"])
        steps = np.arange(len(true)) + 1
        for axis, name in zip(row, shown, strict=True):
            truth, guess = true[:, panels[name]], predicted[:, panels[name]]
            reach = 2 * np.ptp(truth) + 1e-6
            low, high = truth.min() - reach, truth.max() + reach
            axis.plot(steps, truth, linewidth=2.2, alpha=0.45)
            axis.set_prop_cycle(None)
            axis.plot(steps, guess.clip(low - reach, high + reach), "--", linewidth=1.2)
            axis.set_ylim(np.clip(axis.get_ylim(), low, high))
            axis.set_title(plain_label(name), fontsize="medium")
        row[0].set_ylabel(f"{example['kind']} window")
    for axis in axes[-1]:
        axis.set_xlabel("step")
    return Plot.of(figure, "True and predicted paths in a typical window and in the worst")


def _panels(fields: Sequence[dict[str, Any]]) -> tuple[dict[str, slice], list[str]]:
    """Columns by panel name, with wide fields cut up, and the names of the positions."""
    panels, start = {}, 0
    for field in fields:
        stop = start + field["size"]
        for first in range(start, stop, _COLUMNS_PER_PANEL):
            last = min(stop, first + _COLUMNS_PER_PANEL)
            part = "" if field["size"] == last - first else f"[{first - start}:{last - start}]"
            panels[field["name"] + part] = slice(first, last)
        start = stop
    return panels, [f["name"] for f in fields if f["kind"] == "position" and f["name"] in panels]


def _drawable(errors: Sequence[float | None]) -> np.ndarray:
    """Errors that a log axis can take; None is a log's record of an error that was not finite."""
    values = np.array([np.inf if error is None else error for error in errors])
    return values.clip(1e-12, 10 * _CEILING)


def _log_scale(axis: Any) -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

    axis.set_yscale("log")
    low, high = axis.get_ylim()
    axis.set_ylim(min(low, _CEILING / 10), min(high, _CEILING))
    axis.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.yaxis.set_minor_locator(NullLocator())
