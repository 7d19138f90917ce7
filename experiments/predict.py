"""python -m experiments.predict"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from experiments.columns import ColumnOptions
from experiments.command import configure_jax, run_command
from experiments.evaluate import export_in
from jaxwm.errors import InputError

if TYPE_CHECKING:
    from experiments.reports.terminal import Terminal
    from jaxwm.models.base import WorldModel
    from jaxwm.predicting import Predictions

_HEADER_BYTES = 2**20


@dataclass(frozen=True)
class Options(ColumnOptions):
    """Predict a log from its first rows and its actions, and write the result as a CSV file."""

    model: Positional[Path]
    """An export (.pt), or a run folder for its best model."""
    data: tuple[Path, ...]
    """The logs: files, folders or patterns. They are read with the model's columns."""
    restart_every: int | None = None
    """Start again from the measured rows after this many steps. Default: one run per episode."""
    history: int | None = None
    """The measured rows that a run starts from. Default: as many as the model uses."""
    seed: int = 0
    """For the noise of a model that samples."""
    out: Path | None = None
    """The .csv file to write. Default: under runs/predict, named after the logs."""


def run(options: Options) -> None:
    configure_jax()
    from jaxwm.data.readers import paths_of
    from jaxwm.loading import name_of, write_table

    paths = paths_of(options.data)
    out = options.out or Path("runs", "predict", f"{name_of(paths)}.csv")
    _check_out(out, paths)
    import bridge
    from experiments.reports.terminal import Terminal
    from jaxwm.predicting import predict

    model = bridge.load(export_in(options.model))
    found = predict(
        model,
        paths,
        restart_every=options.restart_every,
        history=options.history,
        seed=options.seed,
        **options.columns(),
    )
    write_table(out, found.table())
    with Terminal() as terminal:
        _summarize(found, model, terminal)
        terminal.say(f"Predictions: {out}")


def _check_out(out: Path, logs: Sequence[Path]) -> None:
    """Only earlier predictions are replaced, and none are left where they would pass for a log."""
    from jaxwm.predicting import STEPS_AHEAD

    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"--out must name a .csv file, not {out}")
    for log in (path for path in logs if path.exists()):
        if out.exists() and out.samefile(log):
            raise InputError(f"--out names the log {log} itself; choose another file")
        if out.parent.exists() and out.parent.samefile(log):
            raise InputError(
                f"in {log}, the predictions would pass for a log; choose another --out"
            )
    if out.exists() and out.stat().st_size:
        with out.open("rb") as file:
            header = file.readline(_HEADER_BYTES)
        if not re.search(rf',"{STEPS_AHEAD}_*"\n'.encode(), header):
            raise InputError(
                f"{out} exists, and jaxwm predict did not write it; choose another --out"
            )


def _summarize(found: Predictions, model: WorldModel, terminal: Terminal) -> None:
    import numpy as np

    from experiments.reports.column_page import titled
    from experiments.reports.terminal import number
    from jaxwm.data.log import counted
    from jaxwm.evaluation.columns import BASELINE
    from jaxwm.evaluation.coverage import outside_training_range, overlap
    from jaxwm.evaluation.verdict import leaving_the_range, some_of

    log, data = found.recording, found.recording.episodes
    for note in log.notes:
        terminal.say(note)
    episodes = len(np.unique(data.episode_of(found.rows)))
    terminal.say(
        f"Predicted {counted(len(found.rows), 'row')} in {counted(episodes, 'episode')}, up to "
        f"{counted(int(found.steps_ahead.max()), 'step')} ahead of a measured row."
    )
    if errors := found.errors():
        rows = [(titled(each._asdict()), *map(number, pair)) for each, pair in errors.items()]
        terminal.table("Error (root mean square)", ("column", "model", BASELINE), rows)
    if short := data.episodes - episodes:
        terminal.say(f"Too short to predict: {counted(short, 'episode')}; see --history.")
    if lost := int((~np.isfinite(found.states)).any(axis=1).sum()):
        terminal.say(f"The prediction diverged in {counted(lost, 'row')}; see --restart-every.")
    if seen := overlap(model, data)["trained_on_episodes"]:
        terminal.say(
            f"The model was trained on {some_of(seen, data.episodes)}, so expect larger errors on "
            "new logs."
        )
    if outside := outside_training_range(model, data, log.schema):
        terminal.say(leaving_the_range(outside))


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
