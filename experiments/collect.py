"""python -m experiments.collect"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from experiments.command import run_command
from jaxwm.ogbench.tasks import Split, task_named


@dataclass(frozen=True)
class Options:
    """Simulate OGBench play data with the real environment and oracle. A rerun resumes."""

    task: str
    """cube-single, -double, -triple or -quadruple; scene; puzzle-3x3, -4x4, -4x5 or -4x6."""
    episodes: int | None = None
    """Episodes of 1,001 rows. Default: as many as the official split has."""
    split: Split = "train"
    """Splits never share an episode."""
    seed: int = 0
    """The same seed gives the same arrays, whatever the number of workers."""
    workers: int | None = None
    """Processes. Default: one per core."""
    out: Path | None = None
    """The .npz file to write. Default: under runs/data/."""


def run(options: Options) -> None:
    from experiments.reports.terminal import Terminal
    from jaxwm.ogbench.collect import collect

    task, split, seed = task_named(options.task), options.split, options.seed
    episodes = task.episodes(split) if options.episodes is None else options.episodes
    out = options.out or Path(f"runs/data/{task.name}-simulated-{split}-{episodes}-seed{seed}.npz")
    with Terminal() as terminal:
        collect(
            task, episodes, out, split=split, seed=seed, workers=options.workers, progress=terminal
        )
        terminal.say(f"{episodes:,} simulated {task.name} episodes ({split}) are in {out}")


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
