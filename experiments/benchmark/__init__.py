"""python -m experiments.benchmark"""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, get_args

from experiments.command import run_command
from jaxwm.errors import InputError
from jaxwm.files import to_json, write_text

Suite = Literal[
    "training", "rollouts", "evaluation", "planning", "collection", "exports", "startup"
]
Row = dict[str, Any]
_ABOUT = (
    "Compile is how much longer the first round took, in seconds. Cores is processor time over "
    "elapsed time. Peak is the process's host memory, with its data. The limit is the fastest "
    "matrix product measured at that precision. The speed-up is over the fastest other contender: "
    "at float32, or at any precision for a bfloat16 row."
)


@dataclass(frozen=True)
class Options:
    """Time jaxwm against the same work without it, on the CPU or a GPU. Use an idle machine."""

    suites: tuple[Suite, ...] = get_args(Suite)
    """What to time."""
    only: str = ""
    """Keep the workloads whose name holds this text, and skip the matrix products."""
    rounds: int = 5
    """The most timed rounds per contender, after one that includes compilation."""
    out: Path = Path("runs/benchmark")
    """Where the report goes."""


def run(options: Options) -> None:
    if options.rounds < 1:
        raise InputError("rounds must be at least 1")
    import loky

    from experiments.benchmark.timing import measure
    from experiments.reports.page import Section, Table, write_report
    from experiments.reports.terminal import Terminal, number

    groups, results = _groups(options), list[Row]()
    with Terminal() as terminal:
        for done, group in enumerate(groups):
            terminal.advance("Timing", done, len(groups))
            results += measure(group, options.rounds)
            # A long run that is cut short keeps what it has measured.
            write_text(options.out / "partial.json", to_json(results))
        terminal.advance("Timing", len(groups), len(groups))
        limits = add_ratios(results)
        with loky.ProcessPoolExecutor(1) as pool:
            device = pool.submit(_device).result()
        machine = {"device": device, "processor": platform.machine(), "cores": loky.cpu_count()}
        machine |= {name: version(name) for name in ("jax", "torch", "numpy")}
        machine |= {f"{name} limit in GFLOP/s": round(limit) for name, limit in limits.items()}
        columns = {"median": "median_ms", "min": "fastest_ms", "max": "slowest_ms"}
        columns |= {
            "compile": "compile_seconds",
            "cores": "busy_cores",
            "peak MB": "peak_megabytes",
        }
        rows = [
            (
                row["workload"],
                row["contender"],
                *(number(row[key]) for key in columns.values()),
                f"{row['share_of_limit']:.0%}" if "share_of_limit" in row else "",
                f"{number(row['speedup'])}x" if "speedup" in row else "",
                "yes" if row["agrees"] else "NO",
            )
            for row in results
        ]
        header = ("workload", "contender", *columns, "of limit", "speed-up", "agrees")
        about_machine = "; ".join(f"{key}: {value}" for key, value in machine.items())
        table = Table("Milliseconds per unit of work", header, rows)
        terminal.say(about_machine)
        terminal.table(table.title, table.header, table.rows)
        report = {"version": 1, "machine": machine, "results": results}
        sections = [Section("Times", [about_machine, _ABOUT, table])]
        terminal.say(write_report(options.out, report, "Benchmark", sections))
    (options.out / "partial.json").unlink()
    if not all(row["agrees"] for row in results):
        raise InputError("some contenders gave other results, so their times do not compare")


def add_ratios(results: list[Row]) -> dict[str, float]:
    """Give the rows their `share_of_limit` and `speedup`, and return the limits in GFLOP/s."""
    limits: dict[str, float] = {}
    for row in results:
        if row["workload"].startswith("matrix product"):
            limits[_precision(row)] = max(limits.get(_precision(row), 0), row["gflops"])
    for row in results:
        if row["gflops"] and _precision(row) in limits:
            row["share_of_limit"] = row["gflops"] / limits[_precision(row)]
        rivals = [
            other["median_ms"]
            for other in results
            if other["workload"] == row["workload"] and not other["contender"].startswith("jaxwm")
            if _precision(other) in ("float32", _precision(row))
        ]
        if rivals and row["contender"].startswith("jaxwm"):
            row["speedup"] = min(rivals) / row["median_ms"]
    return limits


def _precision(row: Row) -> str:
    return "bfloat16" if "bfloat16" in row["contender"] else "float32"


def _groups(options: Options) -> list[Any]:
    from experiments.benchmark.workloads import commands, inference, limits, planning, training

    suites = {
        "training": training.GROUPS,
        "rollouts": inference.ROLLOUTS,
        "evaluation": inference.EVALUATION,
        "planning": planning.GROUPS,
        "collection": commands.COLLECTION,
        "exports": inference.EXPORTS,
        "startup": commands.STARTUP,
    }
    chosen = (group for suite in dict.fromkeys(options.suites) for group in suites[suite])
    groups = [kept for group in chosen if (kept := [w for w in group if options.only in w.name])]
    if not groups:
        raise InputError(f"no workload's name holds {options.only!r}")
    return groups if options.only else [*limits.GROUPS, *groups]


def _device() -> str:
    import jax

    return str(jax.devices()[0].device_kind)


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)
