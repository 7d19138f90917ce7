"""One self-contained HTML page of text, tables and plots, beside its report.json."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from jaxwm.files import to_json, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Plot:
    description: str
    svg_base64: str

    @classmethod
    def of(cls, figure: "Figure", description: str) -> "Plot":
        import matplotlib

        buffer = io.BytesIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):  # text as text is far quicker
            figure.savefig(buffer, format="svg")
        return cls(description, base64.b64encode(buffer.getvalue()).decode())


@dataclass(frozen=True)
class Callout:
    text: str


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[str | Callout | Table | Plot]


def plot_grid(rows: int, columns: int, height: float = 3.2, **options: Any) -> tuple["Figure", Any]:
    """A figure as wide as the page, and its axes [rows, columns]."""
    from matplotlib.figure import Figure

    total = height * rows + 0.5
    figure = Figure(figsize=(11, total))
    # Fixed margins, since automatic layout draws everything twice.
    margins = {"left": 0.08, "right": 0.985, "top": 1 - 0.4 / total, "bottom": 0.55 / total}
    spacing = margins | {"wspace": 0.27, "hspace": 0.7 / height}
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing, **options)
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(axis="y", color="0.93")
    return figure, axes


def plain_label(text: str) -> str:
    """Keep matplotlib from reading a user's name as maths, or hiding it for its underscore."""
    return " " + text.replace("$", r"\$")


def write_report(
    folder: Path, report: dict[str, Any], title: str, sections: Sequence[Section]
) -> str:
    """Write report.json and report.html, and return a line that says where they are."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("experiments.reports"), autoescape=True
    )
    write_text(folder / "report.json", to_json(report))
    page = environment.get_template("page.html").render(title=title, sections=sections)
    write_text(folder / "report.html", page)
    return f"Report: {folder / 'report.html'} (figures in report.json)"
