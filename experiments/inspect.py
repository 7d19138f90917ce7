"""python -m experiments.inspect"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tyro.conf import Positional

from experiments.columns import ColumnOptions
from experiments.command import run_command

if TYPE_CHECKING:
    from jaxwm.data.survey import ColumnSummary


@dataclass(frozen=True)
class Options(ColumnOptions):
    """Show how logs are read, what is suspect in them, and the command that trains on them."""

    data: Positional[tuple[Path, ...]]
    """Files, folders or patterns."""
    out: Path = Path("runs/inspect")
    """Where the report goes."""


def run(options: Options) -> None:
    from experiments.reports.inspection_page import inspection, publish
    from experiments.reports.terminal import Terminal
    from jaxwm.data.columns import Columns
    from jaxwm.data.readers import paths_of
    from jaxwm.data.survey import guessed_columns, summaries
    from jaxwm.loading import load_log

    given: dict[str, Any] = {**options.columns()}
    guess = guessed_columns(paths_of(options.data), Columns(**given))
    recording = load_log(options.data, **(asdict(guess) if guess else given))
    columns = summaries(recording)
    if guess:
        given |= {"states": _worth_predicting(columns), "actions": guess.actions or ["none"]}
    report = inspection(recording, columns, _train_command(options.data, given), bool(guess))
    with Terminal() as terminal:
        publish(report, recording, options.out, terminal)


def _worth_predicting(columns: Sequence[ColumnSummary]) -> list[str]:
    from jaxwm.data.survey import CONSTANT, COUNTER

    states = [column for column in columns if column.role == "state"]
    moving = [column for column in states if column.kind not in (CONSTANT, COUNTER)]
    return [column.name for column in moving or states]


def _train_command(data: Sequence[Path], given: dict[str, Any]) -> str:
    def word(text: object) -> str:
        """What would pass for an option, or move the cursor, is matched by a pattern instead."""
        letters = enumerate(str(text))
        return "".join(c if c.isprintable() and (i or c != "-") else "?" for i, c in letters)

    words = ["jaxwm", "train", "--data", *map(word, data)]
    for option, value in given.items():
        values = value if isinstance(value, list | tuple) else [value]
        words += [f"--{option.replace('_', '-')}", *map(word, values)]
    return shlex.join(words)


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
