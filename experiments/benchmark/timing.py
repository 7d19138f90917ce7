"""Time the contenders of a workload, each in its own process."""

import functools
import os
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import loky
import numpy as np

from experiments.benchmark.workloads.base import UNCONFIGURED, Group, Round, Workload
from experiments.command import configure_jax


def measure(group: Group, rounds: int) -> Iterator[dict[str, Any]]:
    """A row per workload and contender. They take turns, so that drift hits all alike."""
    with ExitStack() as stack:
        pools = {
            name: stack.enter_context(
                loky.ProcessPoolExecutor(1, initializer=_start, initargs=(name,))
            )
            for name in group[0].contenders
        }
        for workload in group:
            seconds: dict[str, list[float]] = {name: [] for name in pools}
            outputs, memory, cores = {}, {}, {}
            for _ in range(rounds + 1):
                for name, pool in pools.items():
                    if _wants_more(seconds[name][1:]):
                        job = pool.submit(_round, workload, name)
                        took, cores[name], memory[name], outputs[name] = job.result()
                        seconds[name].append(took)
            expected = outputs[workload.contenders[0]]
            for name, (first, *timed) in seconds.items():
                rounded = "bfloat16" in name + workload.contenders[0]
                tolerance = workload.bfloat16_tolerance if rounded else workload.tolerance
                gap = np.linalg.norm(outputs[name] - expected)
                median, scale = statistics.median(timed), 1000 / workload.units
                yield {
                    "workload": workload.name,
                    "contender": name,
                    "rounds": len(timed),
                    "median_ms": scale * median,
                    "fastest_ms": scale * min(timed),
                    "slowest_ms": scale * max(timed),
                    "compile_seconds": max(0.0, first - median),
                    "busy_cores": cores[name],
                    "peak_megabytes": memory[name],
                    "gflops": workload.flops and workload.flops * workload.units / median / 1e9,
                    "agrees": bool(gap <= tolerance * np.linalg.norm(expected)),
                }


def _wants_more(timed: list[float]) -> bool:
    """A median needs three rounds to shed an outlier, so only very long work gets fewer."""
    return sum(timed) < (12 if len(timed) < 3 else 1.5)


def _start(contender: str) -> None:
    if contender.startswith("jaxwm"):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share a GPU
        if contender != UNCONFIGURED:
            configure_jax()
        import jax

        jax.config.update("jax_enable_compilation_cache", False)  # so that its cost shows
    else:
        os.environ["JAX_PLATFORMS"] = "cpu"  # it only prepares their inputs


_prepared: dict[str, Round] = {}


def _round(workload: Workload, contender: str) -> tuple[float, float, float, np.ndarray]:
    """Seconds, busy cores, peak megabytes and the result, which work may return as a function."""
    if workload.name not in _prepared:
        _prepared.clear()
        _prepared[workload.name] = workload.prepare(contender)
    time.sleep(0.05)  # until the previous contender's threads have stopped spinning
    began, used = time.perf_counter(), _processor_seconds()
    result = _prepared[workload.name]()
    took, used = time.perf_counter() - began, _processor_seconds() - used
    output = np.asarray(result() if isinstance(result, functools.partial) else result, float)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return took, used / took, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), output


def _processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
