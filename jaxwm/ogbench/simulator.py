"""The real OGBench environments, and the processes that run them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, TypeAlias

import loky

from jaxwm.errors import InputError
from jaxwm.ogbench.tasks import Task

Environment: TypeAlias = Any  # ogbench has no types, and Gymnasium's hide what it adds
# One process per core already fills the machine, and state observations need no GL.
_WORKER_ENV = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MUJOCO_GL": "disable",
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


@contextmanager
def worker_pool(
    workers: int | None, environment: dict[str, str] | None = None, **options: Any
) -> Iterator[Any]:
    """Processes, by default one per core, which are killed on the way out."""
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    env = _WORKER_ENV | (environment or {})
    pool = loky.ProcessPoolExecutor(workers or loky.cpu_count(), timeout=60, env=env, **options)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)
