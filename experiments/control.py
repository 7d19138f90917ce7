"""python -m experiments.control"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from experiments.command import configure_jax, run_command
from jaxwm.errors import InputError
from jaxwm.files import sha256
from jaxwm.ogbench.tasks import ControllerName, SourceChoice, task_named
from jaxwm.progress import Progress

TRAINING_TASK = "cube-quadruple"  # both networks serve any number of cubes


@dataclass(frozen=True)
class Options:
    """Solve OGBench's five cube goals in its simulator, by planning in a learned model."""

    task: str = "cube-double"
    """cube-single, cube-double, cube-triple or cube-quadruple."""
    controllers: tuple[ControllerName, ...] = ("planner", "rule", "random")
    """The planner's moves in a hand-written or a random order; CEM on raw actions; no action."""
    episodes: int = 50
    """Per goal and controller."""
    seed: int = 0
    """For the resets and the controllers' noise."""
    model: Path | None = None
    """The world model's export. Default: the pretrained objects model."""
    proposal: Path | None = None
    """The action proposal's export. Default: the pretrained one."""
    retrain: Path | None = None
    """First train the model and the proposal from play data, in this folder, and use those."""
    source: SourceChoice = "auto"
    """Of the play data for --retrain."""
    video: bool = False
    """Also write episode.gif: the first controller's first episode of the last goal."""
    workers: int | None = None
    """Processes. Default: one per core."""
    out: Path | None = None
    """Where the report and traces.npz go. Default: runs/control-TASK."""


def run(options: Options) -> None:
    task = task_named(options.task)
    if options.retrain and (options.model or options.proposal):
        raise InputError("--retrain makes its own model and proposal, so leave those two out")
    out = options.out or Path("runs", f"control-{task.name}")
    out.mkdir(parents=True, exist_ok=True)  # a bad folder should fail now, not after the episodes
    configure_jax()
    import bridge
    from experiments.reports.control_page import publish
    from experiments.reports.terminal import Terminal
    from jaxwm.models.provenance import provenance_of
    from jaxwm.ogbench.cube import moves
    from jaxwm.ogbench.cube.controllers import Agent
    from jaxwm.ogbench.outcomes import summarize
    from jaxwm.ogbench.protocol import GOALS, run_episodes, write_traces
    from jaxwm.ogbench.video import write_video

    with Terminal() as terminal:
        if options.retrain:
            files = _retrain(options.retrain, options.source, terminal)
        else:
            files = {
                "model": options.model or bridge.pretrained("cube-objects"),
                "proposal": options.proposal or bridge.pretrained("cube-proposal"),
            }
        agent = Agent(bridge.load(files["model"]), bridge.load_proposal(files["proposal"]))
        settings: dict[str, Any] = {"task": task.name, "episodes_per_goal": options.episodes}
        settings |= {"seed": options.seed, "search": asdict(agent.search), "cem": asdict(agent.cem)}
        settings["moves"] = {"stride": moves.STRIDE, "temperature": moves.TEMPERATURE}
        for name, file in files.items():
            origin = provenance_of(getattr(agent, name))
            trained = {"trained_on": origin.name, "source": origin.source}
            settings[name] = {"file": file.name, "sha256": sha256(file)} | trained
        episodes = run_episodes(
            task,
            agent,
            options.controllers,
            episodes=options.episodes,
            seed=options.seed,
            workers=options.workers,
            progress=terminal,
        )
        write_traces(episodes, out / "traces.npz")
        publish(summarize(episodes) | {"settings": settings}, out, terminal)
        if options.video:
            shown = next(episode for episode in episodes if episode.task_id == GOALS[-1])
            write_video(task, shown, out / "episode.gif")
            terminal.say(f"Video: {out / 'episode.gif'}")


def _retrain(folder: Path, source: SourceChoice, progress: Progress) -> dict[str, Path]:
    import bridge
    from jaxwm.loading import load_task
    from jaxwm.ogbench.cube.demonstrations import train_proposal
    from jaxwm.runs.folder import RunFolder
    from jaxwm.runs.train import train
    from jaxwm.training.families import recipe_for

    runs = {name: RunFolder(folder / name) for name in ("model", "proposal")}
    recipe, [source, *_] = recipe_for("objects", "rollout"), [*runs["model"].data_sources(), source]
    fraction = recipe.simulated_fraction
    dataset = load_task(TRAINING_TASK, source, simulated_fraction=fraction, progress=progress)
    common: dict[str, Any] = {"export": bridge.save, "progress": progress}
    train(dataset, recipe, model="objects", out=runs["model"].path, **common)
    train_proposal(dataset, out=runs["proposal"].path, **common)
    return {name: run.export_file("best") for name, run in runs.items()}


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
