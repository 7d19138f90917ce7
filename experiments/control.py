"""python -m experiments.control"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from experiments.command import configure_jax, run_command
from jaxwm.errors import InputError
from jaxwm.files import sha256
from jaxwm.ogbench.tasks import (
    ControllerName,
    CubeControllerName,
    EventControllerName,
    SourceChoice,
    Task,
    task_named,
)
from jaxwm.progress import Progress

if TYPE_CHECKING:
    from jaxwm.arrays import Json
    from jaxwm.data.dataset import Dataset
    from jaxwm.ogbench.cube.controllers import Agent
    from jaxwm.ogbench.event_agent import EventAgent
    from jaxwm.ogbench.protocol import Contestant

TRAINING_TASK = "cube-quadruple"  # both of the cube planner's networks serve any number of cubes
_CUBE, _EVENTS = get_args(CubeControllerName), get_args(EventControllerName)


@dataclass(frozen=True)
class Options:
    """Solve OGBench's five goals of a task in its simulator, by planning in a learned model."""

    task: str = "cube-double"
    """cube-single, -double, -triple or -quadruple; scene; puzzle-3x3, -4x4, -4x5 or -4x6."""
    controllers: tuple[ControllerName, ...] | None = None
    """events is told nothing of the task. The first five are for cubes: the cube planner, its
    moves in a hand-written or a random order, CEM on raw actions, and no action.
    Default: planner rule random for cubes, and otherwise events events-no-search."""
    episodes: int = 50
    """Per goal and controller."""
    seed: int = 0
    """For the resets and the controllers' noise."""
    random_goals: bool = False
    """Draw every episode's start and goal, in place of the five official ones."""
    planner: Path | None = None
    """The event planner's file. Default: the pretrained one for the task."""
    model: Path | None = None
    """The cube planner's world model. Default: the pretrained objects model."""
    proposal: Path | None = None
    """The cube planner's action proposal. Default: the pretrained one."""
    retrain: Path | None = None
    """First train what the controllers need from play data, in this folder, and use that."""
    source: SourceChoice = "auto"
    """Of the play data for --retrain."""
    disguise: int | None = None
    """With --retrain and the event planner: shuffle, shift and rescale all columns by this seed,
    and add sensor noise, in the play data and in the episodes."""
    video: bool = False
    """Also write episode.gif: the first controller's first episode of the last goal."""
    workers: int | None = None
    """Processes. Default: one per core."""
    out: Path | None = None
    """Where the report and traces.npz go. Default: runs/control-TASK."""


def run(options: Options) -> None:
    task = task_named(options.task)
    names = _controllers(options, task)
    out = options.out or Path("runs", f"control-{task.name}")
    out.mkdir(parents=True, exist_ok=True)  # a bad folder should fail now, not after the episodes
    configure_jax()
    from experiments.reports.control_page import ControlTerminal, publish
    from jaxwm.ogbench import protocol
    from jaxwm.ogbench.cube.controllers import Controller
    from jaxwm.ogbench.event_agent import EventActor
    from jaxwm.ogbench.outcomes import summarize
    from jaxwm.ogbench.simulator import simulator_versions
    from jaxwm.ogbench.video import write_video

    protocol.check_request(options.episodes, options.seed, len(names))
    settings: Json = {"task": task.name, "episodes_per_goal": options.episodes}
    settings |= {"seed": options.seed, "goals": "random" if options.random_goals else "official"}
    settings["simulator"] = simulator_versions()
    with ControlTerminal() as terminal:
        made: dict[str, Contestant] = {}
        planner = None
        if any(name in _CUBE for name in names):
            cubes = _cube_agent(options, task, settings, terminal)
            made |= {name: partial(Controller, name, cubes) for name in _CUBE}
        if any(name in _EVENTS for name in names):
            events = _event_agent(options, task, settings, terminal)
            made |= {name: partial(EventActor, name, events) for name in _EVENTS}
            planner = events.planner
        episodes = protocol.run_episodes(
            task,
            {name: made[name] for name in names},
            episodes=options.episodes,
            seed=options.seed,
            random_goals=options.random_goals,
            workers=options.workers,
            progress=terminal,
        )
        protocol.write_traces(episodes, out / "traces.npz")
        report = summarize(episodes) | {"settings": settings}
        # The first episode of the last goal, which is the hardest.
        shown = (len(protocol.GOALS) - 1) * options.episodes
        if planner:
            first = next(i for i, each in enumerate(episodes) if each.controller in _EVENTS) + shown
            report["discovered"] = planner.describe()
            report["story"] = {"episode": first, "events": episodes[first].story}
        publish(report, out, terminal, planner)
        if options.video:
            write_video(task, episodes[shown], out / "episode.gif")
            terminal.say(f"Video: {out / 'episode.gif'}")


def _controllers(options: Options, task: Task) -> tuple[ControllerName, ...]:
    """Those to run. Raises unless the other options suit them."""
    has_cubes = task.family == "cube"
    for_events = options.planner is not None or options.disguise is not None
    names = options.controllers
    if names is None:
        names = ("planner", "rule", "random") if has_cubes and not for_events else _EVENTS[:2]
    cube = [name for name in names if name in _CUBE]
    if cube and not has_cubes:
        raise InputError(
            f"{cube[0]} is for the cube tasks; on {task.name}, choose from {', '.join(_EVENTS)}"
        )
    if options.retrain and (options.model or options.proposal or options.planner):
        raise InputError(
            "--retrain makes its own files, so leave --model, --proposal and --planner out"
        )
    if (options.model or options.proposal) and not cube:
        raise InputError(
            "--model and --proposal are the cube planner's; the event planner takes --planner"
        )
    if options.planner and len(cube) == len(names):
        raise InputError("--planner is the event planner's file, so add the controller events")
    if options.disguise is not None and (options.disguise < 0 or cube or not options.retrain):
        raise InputError(
            "--disguise takes a seed from 0 up, and needs --retrain and event controllers alone"
        )
    return tuple(dict.fromkeys(names))


def _cube_agent(options: Options, task: Task, settings: Json, progress: Progress) -> Agent:
    import bridge
    from jaxwm.ogbench.cube import moves
    from jaxwm.ogbench.cube.controllers import Agent
    from jaxwm.ogbench.schemas import task_schema

    if options.retrain:
        files = _retrain_cubes(options.retrain, options.source, progress)
    else:
        files = {
            "model": options.model or bridge.pretrained("cube-objects"),
            "proposal": options.proposal or bridge.pretrained("cube-proposal"),
        }
    agent = Agent(bridge.load(files["model"]), bridge.load_proposal(files["proposal"]))
    settings |= {"search": asdict(agent.search), "cem": asdict(agent.cem)}
    settings["moves"] = {"stride": moves.STRIDE, "temperature": moves.TEMPERATURE}
    settings |= {name: _origin(file, getattr(agent, name)) for name, file in files.items()}
    schema = task_schema(task)
    agent = replace(agent, model=agent.model.for_data(task.name, schema))
    schema.check(agent.model.sizes, f"the world model for {task.name}")
    return agent


def _event_agent(options: Options, task: Task, settings: Json, progress: Progress) -> EventAgent:
    import bridge
    from bridge.events import load_planner, save_planner
    from jaxwm.ogbench.disguise import NOISE, Disguise
    from jaxwm.ogbench.event_agent import EventAgent
    from jaxwm.ogbench.schemas import task_schema
    from jaxwm.planning.events.planner import EventPlanner

    disguise = None
    if options.retrain:
        folder = options.retrain / "events"
        dataset = _play_data(task, folder, options.source, progress)
        if options.disguise is not None:
            disguise = Disguise.draw(dataset.train, options.disguise)
            dataset = disguise.dataset(dataset)
            settings["disguise"] = {"seed": options.disguise, "noise": NOISE}
        began, file = time.process_time(), folder / "planner.pt"
        save_planner(EventPlanner.fit(dataset, out=folder, progress=progress), file)
        progress.say(
            f"Event planner: {file} ({time.process_time() - began:.0f} s of processor time)"
        )
    else:
        file = options.planner or bridge.pretrained(f"{task.name}-events")
    agent = EventAgent(load_planner(file), disguise=disguise)
    task_schema(task).check(agent.planner.sizes, f"the event planner for {task.name}")
    settings["event_planner"] = _origin(file, agent.planner)
    settings["event_search"] = {
        key: getattr(agent.search, key) for key in ("careful_limit", "greedy_limit")
    }
    return agent


def _origin(file: Path, model: object) -> Json:
    from jaxwm.models.provenance import provenance_of

    origin = provenance_of(model)
    trained = {"trained_on": origin.name, "source": origin.source}
    episodes = {"episodes": len(origin.trained_on)} if origin.trained_on else {}
    return {"file": file.name, "sha256": sha256(file)} | trained | episodes


def _play_data(task: Task, folder: Path, source: SourceChoice, progress: Progress) -> Dataset:
    """As many episodes as the pretrained planner saw, from the source that a begun run had."""
    from jaxwm.loading import load_task
    from jaxwm.runs.folder import RunFolder

    earlier = [
        each for name in ("model", "policy") for each in RunFolder(folder / name).data_sources()
    ]
    fraction = task.planner_episodes / task.training_episodes
    data = load_task(
        task.name, [*earlier, source][0], simulated_fraction=fraction, progress=progress
    )
    return replace(data, train=data.train.slice_episodes(0, task.planner_episodes))


def _retrain_cubes(folder: Path, source: SourceChoice, progress: Progress) -> dict[str, Path]:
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
    common: Json = {"export": bridge.save, "progress": progress}
    train(dataset, recipe, model="objects", out=runs["model"].path, **common)
    train_proposal(dataset, out=runs["proposal"].path, **common)
    return {name: run.export_file("best") for name, run in runs.items()}


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
