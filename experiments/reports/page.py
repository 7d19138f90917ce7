"""One self-contained HTML page of text, tables and plots, beside its report.json."""

import base64
import io
import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from jaxwm.data.columns import shown
from jaxwm.errors import InputError
from jaxwm.files import to_json, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OUR_STYLE = b".callout { background: #fff6df;"  # near the top of every page of every release
_LONGEST_LABEL = 48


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
        # Text as text is far quicker, and the browser has the letters that matplotlib lacks.
        with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure.savefig(buffer, format="svg")
        return cls(description, base64.b64encode(buffer.getvalue()).decode())


@dataclass(frozen=True)
class Callout:
    text: str


@dataclass(frozen=True)
class Verdict:
    headline: str
    points: Sequence[str]


@dataclass(frozen=True)
class Details:
    """Parts that the reader can fold away."""

    summary: str
    parts: Sequence["Part"]
    unfolded: bool = False


Part = str | Callout | Verdict | Table | Plot | Details


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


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
    text, half = shown(text), _LONGEST_LABEL // 2
    text = text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
    return " " + text.replace("$", r"\$")


def check_replaceable(folder: Path) -> None:
    """Raise an `InputError` if `folder` holds a report.html or report.json that is not ours."""
    page, figures = folder / "report.html", folder / "report.json"
    if page.is_file():
        with page.open("rb") as file:
            if _OUR_STYLE in file.read(8192):
                return
    elif not page.exists() and _is_evaluation(figures):
        return
    if taken := [file for file in (page, figures) if file.exists()]:
        raise InputError(f"{taken[0]} exists, and jaxwm did not write it; choose another --out")


def _is_evaluation(path: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        keys = json.loads(path.read_bytes()).keys()
        return bool({"version", "models", "comparisons"} <= keys)
    return False


def write_report(
    folder: Path, report: dict[str, Any], title: str, sections: Sequence[Section]
) -> str:
    """Write report.json and report.html, and return a line that says where they are."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("experiments.reports"), autoescape=True
    )
    check_replaceable(folder)
    page = environment.get_template("page.html").render(title=title, sections=sections)
    write_text(folder / "report.html", page)
    write_text(folder / "report.json", to_json(report))
    return f"Report: {folder / 'report.html'} (figures in report.json)"
