"""An episode as an animated GIF, replayed in a process of its own so that GL stays out of ours."""

from pathlib import Path

from jaxwm.errors import InputError
from jaxwm.files import atomic_write
from jaxwm.ogbench.protocol import Episode, play, reset_options
from jaxwm.ogbench.simulator import make_environment, worker_pool
from jaxwm.ogbench.tasks import Task

_STEPS_PER_FRAME = 4
_SIZE = 240


def write_video(task: Task, episode: Episode, path: Path) -> None:
    with worker_pool(1, rendering=True) as pool:
        try:
            frames = pool.submit(_frames, task, episode).result()
        except Exception as error:  # each GL backend fails in its own way, some by crashing
            raise InputError(
                f"the video needs OpenGL ({type(error).__name__}); set MUJOCO_GL "
                "to a backend that works here, such as egl or osmesa. "
                "The report is complete without it."
            ) from None
    durations = [25 * _STEPS_PER_FRAME] * (len(frames) - 1) + [1500]  # twice the real speed
    with atomic_write(path) as file:
        frames[0].save(
            file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
        )


def _frames(task: Task, episode: Episode) -> list:
    from PIL import Image

    environment = make_environment(task, width=_SIZE, height=_SIZE)
    actions, last = iter(episode.actions), len(episode.actions)
    options = reset_options(task, episode.task_id, episode.reset_seed)
    rows = play(environment, episode.reset_seed, options, lambda goal: lambda _: next(actions))
    return [
        Image.fromarray(environment.unwrapped.render())
        for step, _ in enumerate(rows)
        if step % _STEPS_PER_FRAME == 0 or step == last
    ]
