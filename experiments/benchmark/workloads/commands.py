"""Start-up and collection, as whole commands."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import loky
import numpy as np

from experiments.__main__ import COMMANDS
from experiments.benchmark.workloads.base import Round, Workload, synthetic_dataset
from jaxwm.data.schema import Schema

_EPISODES_PER_CORE = 40


def _command(name: str, *options: object) -> list[str]:
    return [sys.executable, "-P", "-m", f"experiments.{name}", *map(str, options)]


def _run(name: str, *options: object) -> int:
    return subprocess.run(
        _command(name, *options), stdout=subprocess.DEVNULL, check=True
    ).returncode


def _help(contender: str, name: str) -> Round:
    return partial(_run, name, "--help")


def _first_updates(contender: str) -> Round:
    """From starting `train` on a million rows until its first 100 updates are in the log."""
    folder, data = tempfile.TemporaryDirectory(), synthetic_dataset(Schema.plain(28, 5), 1100).train
    file, ends = Path(folder.name, "data.npz"), np.arange(len(data.states)) % 1001 == 1000
    np.savez(file, observations=data.states, actions=data.actions, terminals=ends)

    def work() -> int:
        log = Path(tempfile.mkdtemp(dir=folder.name), "metrics.jsonl")
        command = _command("train", "--data", file, "--out", log.parent)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while not (log.exists() and log.stat().st_size):
                if process.poll() is not None:
                    raise RuntimeError("training ended before its first update")
                time.sleep(0.01)
            process.kill()
        return 0

    return work


def _collect(contender: str) -> Round:
    """The same number of episodes on each core; the plain loop has one. Gives the first states."""

    def work() -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            episodes, out = _EPISODES_PER_CORE * loky.cpu_count(), Path(folder, "play.npz")
            if contender == "jaxwm":
                _run("collect", "--task", "cube-single", "--episodes", episodes, "--out", out)
            else:
                _run("baselines.simulation", _EPISODES_PER_CORE, out)
            with np.load(out) as file:
                return np.asarray(file["observations"][:1001])

    return work


STARTUP = (
    tuple(Workload(f"{name} --help", partial(_help, name=name), ("jaxwm",)) for name in COMMANDS),
    (Workload("train, until 100 updates are logged", _first_updates, ("jaxwm",)),),
)
COLLECTION = (
    (
        Workload(
            "collect: an episode on each core",
            _collect,
            ("jaxwm", "ogbench loop"),
            _EPISODES_PER_CORE,
        ),
    ),
)
