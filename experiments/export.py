"""python -m experiments.export"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from experiments.command import run_command
from jaxwm.errors import InputError


@dataclass(frozen=True)
class Options:
    """Write a PyTorch export from a run's newest intact checkpoint, finished or not."""

    run_dir: Positional[Path]
    """A folder that `train` wrote."""
    weights: Literal["best", "latest"] = "best"
    """The EMA weights with the lowest rollout error, or the most recent ones."""
    out: Path | None = None
    """The .pt file to write. Default: RUN_DIR/world_model_STEP.pt."""


def run(options: Options) -> None:
    if options.out is not None and options.out.suffix != ".pt":
        raise InputError(f"--out must name a .pt file, not {options.out}")
    import bridge
    from experiments.reports.terminal import Terminal
    from jaxwm.runs.folder import RunFolder
    from jaxwm.runs.train import model_from_run

    with Terminal() as terminal:
        model = model_from_run(RunFolder(options.run_dir), options.weights, terminal)
        step = model.metadata["step"]
        out = options.out or options.run_dir / f"world_model_{step}.pt"
        bridge.save(model, out)
        terminal.say(f"The {options.weights} model (update {step:,}) is in {out}")


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
