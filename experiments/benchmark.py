"""python -m experiments.benchmark"""

import os
import platform
import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from experiments.command import configure_jax, run_command
from jaxwm.errors import InputError

WorkloadName = Literal["reference-update", "cart-planning"]


@dataclass(frozen=True)
class Options:
    """Time jaxwm against the same work done without it, on the CPU. Use an idle machine."""

    workloads: tuple[WorkloadName, ...] = ("reference-update", "cart-planning")
    """What to time."""
    rounds: int = 7
    """Timed rounds per contender, after one that includes compilation."""
    out: Path = Path("runs/benchmark")
    """Where the report goes."""


def run(options: Options) -> None:
    if options.rounds < 1:
        raise InputError("rounds must be at least 1")
    import loky

    from experiments.page import Section, Table, write_report
    from experiments.terminal import Terminal, number

    versions = {name: version(name) for name in ("jax", "torch", "numpy")}
    machine = {"processor": platform.machine(), "cores": loky.cpu_count()} | versions
    results = [row for name in options.workloads for row in _measure(name, options.rounds)]
    rows = [
        (
            f"{row['workload']} (ms per {row['unit']})",
            row["contender"],
            *(number(row[key]) for key in ("median_ms", "fastest_ms", "slowest_ms", "first_ms")),
            f"{number(row['against_jaxwm'])}x",
            "yes" if row["agrees"] else "NO",
        )
        for row in results
    ]
    header = ("workload", "contender", "median", "min", "max", "first round", "ratio", "agrees")
    table = Table(", ".join(f"{key} {value}" for key, value in machine.items()), header, rows)
    with Terminal() as terminal:
        terminal.table(table.title, table.header, table.rows)
        report = {"version": 1, "machine": machine, "results": results}
        terminal.say(write_report(options.out, report, "Benchmark", [Section("Times", [table])]))
    if not all(row["agrees"] for row in results):
        raise InputError("some contenders gave other results, so their times do not compare")


def _measure(name: str, rounds: int) -> Iterator[dict[str, Any]]:
    """Each contender has its own process, and they take turns so that drift hits all alike."""
    import loky
    import numpy as np

    from experiments.workloads import WORKLOADS, timed_round

    workload = WORKLOADS[name]
    times: dict[str, list[float]] = {contender: [] for contender in workload.contenders}
    outputs = {}
    with ExitStack() as stack:
        pools = {
            contender: stack.enter_context(
                loky.ProcessPoolExecutor(1, initializer=_start_worker, initargs=(contender,))
            )
            for contender in times
        }
        for _ in range(rounds + 1):
            for contender, pool in pools.items():
                seconds, outputs[contender] = pool.submit(timed_round, name, contender).result()
                times[contender].append(1000 * seconds / workload.units_per_round)
    ours = workload.contenders[0]
    for contender, (first, *timed) in times.items():
        yield {
            "workload": name,
            "unit": workload.unit,
            "contender": contender,
            "median_ms": statistics.median(timed),
            "fastest_ms": min(timed),
            "slowest_ms": max(timed),
            "first_ms": first,
            "against_jaxwm": statistics.median(timed) / statistics.median(times[ours][1:]),
            "agrees": np.allclose(outputs[contender], outputs[ours], workload.tolerance, atol=0),
        }


def _start_worker(contender: str) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"  # the baselines run on the CPU
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so that the first round shows its cost
    if contender.startswith("jaxwm"):
        configure_jax()


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
