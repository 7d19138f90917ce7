"""The real OGBench environments, and the processes that run them."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, TypeAlias

import loky

from jaxwm.errors import InputError
from jaxwm.ogbench.tasks import Task

Environment: TypeAlias = Any  # ogbench has no types, and Gymnasium's hide what it adds
# One process per core already fills the machine.
_WORKER_ENV = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "JAX_NUM_CPU_DEVICES": "1",
    "PJRT_NPROC": "1",
}


def simulator_versions() -> dict[str, str]:
    """Of the packages that decide what an action does."""
    return {name: version(name) for name in ("ogbench", "mujoco")}


def make_environment(task: Task, **options: object) -> Environment:
    with warnings.catch_warnings(action="ignore"):  # about the missing display and float32 bounds
        import gymnasium
        import ogbench.manipspace  # noqa: F401

        return gymnasium.make(f"{task.name}-v0", disable_env_checker=True, **options)  # type: ignore[arg-type]


def gl_environment() -> dict[str, str]:
    """Leave OpenGL to the user or to MuJoCo's default, which fails only on Linux with no screen."""
    has_choice = any(os.environ.get(name) for name in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"))
    return {"MUJOCO_GL": "egl"} if sys.platform == "linux" and not has_choice else {}


@contextmanager
def worker_pool(workers: int | None, *, rendering: bool = False, **options: Any) -> Iterator[Any]:
    """Processes, by default one per core, which are killed on the way out."""
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    env = _WORKER_ENV | (gl_environment() if rendering else {"MUJOCO_GL": "disable"})
    pool = loky.ProcessPoolExecutor(workers or loky.cpu_count(), timeout=60, env=env, **options)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)
