"""Progress bars, messages and tables."""

import math
import time
from collections.abc import Iterable, Sequence
from typing import Any, Self

import rich.box
import rich.progress
from rich.console import Console
from rich.table import Table

from jaxwm.data.columns import shown
from jaxwm.progress import Progress

_SECONDS_PER_LOG_LINE = 30


def number(value: float | None, digits: int = 3) -> str:
    if value is None or math.isnan(value):
        return "n/a"
    if math.isinf(value):
        return "not finite"
    if value == 0 or not 1e-6 <= abs(value) < 1e6:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def with_interval(value: float, ends: Sequence[float]) -> str:
    bounds = ", ".join(map(number, ends))
    unknown = bounds in ("n/a, n/a", "not finite, not finite")
    return number(value) if unknown else f"{number(value)} [{bounds}]"


class Terminal(Progress):
    """Live bars on a terminal, and a line now and then in a log file."""

    visible = True

    def __init__(self, quiet: bool = False) -> None:
        # File names are text, never markup.
        self.console = Console(markup=False, highlight=False, emoji=False, quiet=quiet)
        if not self.console.is_terminal:
            self.console.width = 160
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(),
            "left",
            console=self.console,
            transient=True,
            refresh_per_second=2,
            disable=not self.console.is_terminal,
        )
        self._active: dict[str, rich.progress.Task] = {}
        self._logged_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bars.live.stop()

    def say(self, message: str) -> None:
        self.console.print("\n".join(map(shown, message.split("\n"))), soft_wrap=True)

    def advance(self, activity: str, done: float, total: float) -> None:
        if activity not in self._active:
            self._bars.add_task(shown(activity), total=total, completed=int(done))
            self._active[activity] = self._bars.tasks[-1]
            self._bars.start()
        task = self._active[activity]
        self._bars.update(task.id, completed=done)
        if done >= total:
            self._bars.remove_task(self._active.pop(activity).id)
            self._bars.live.stop()
        elif self._bars.disable and time.monotonic() - self._logged_at > _SECONDS_PER_LOG_LINE:
            self._logged_at = time.monotonic()
            left = (
                "" if (s := task.time_remaining) is None else f", {s // 60:.0f}:{s % 60:02.0f} left"
            )
            self.say(f"{activity}: {done / total:.0%}{left}")

    def validated(self, record: dict[str, Any]) -> None:
        if "action_nmse" in record:
            scores = f"action NMSE {number(record['action_nmse'])}"
        else:
            scores = (
                f"one-step {number(record['one_step_nmse'])} "
                f"(nothing changes {number(record['unchanged_one_step_nmse'])})  "
                f"{record['horizon']}-step {number(record['rollout_nmse'])} "
                f"(nothing changes {number(record['unchanged_rollout_nmse'])})"
            )
        best = "  best" if record["best"] else ""
        self.say(f"update {record['step']:>7,}  {record['seconds']:>4.0f} s  {scores}{best}")

    def table(self, title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        table = Table(title=shown(title), title_justify="left", box=rich.box.SIMPLE_HEAD)
        for index, name in enumerate(map(shown, header)):
            table.add_column(name, justify="right" if index else "left", overflow="fold")
        for row in rows:
            table.add_row(*map(shown, row))
        self.console.print(table)
