"""What all commands share. Heavy imports wait until the options are parsed."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import tyro

from jaxwm.data.columns import shown
from jaxwm.errors import InputError
from jaxwm.files import cache_dir

Options = TypeVar("Options")


@dataclass(frozen=True)
class Cluster:
    """Run as one of several processes, all started with the same other options."""

    auto: bool = False
    """Find the others through SLURM, Open MPI, Kubernetes or the TPU runtime."""
    coordinator: str | None = None
    """Without a launcher: HOST:PORT, where process 0 listens."""
    processes: int | None = None
    """Without a launcher: how many there are."""
    index: int | None = None
    """Without a launcher: which one this is, from 0."""


def run_command(
    options: type[Options], run: Callable[[Options], None], argv: Sequence[str] | None
) -> None:
    """Parse, run, and turn what a user can cause into one line and a non-zero exit."""
    name = run.__globals__["__spec__"].name.rpartition(".")[2]
    flags = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    try:
        run(tyro.cli(options, args=argv, prog=f"jaxwm {name}", config=flags))
    except (InputError, OSError) as error:
        message = f"error: {shown(error)}"  # it may quote a file's name or a header
        if _in_cluster():  # an orderly exit would wait for the others, which wait for this one
            print(message, file=sys.stderr, flush=True)
            os._exit(1)
        sys.exit(message)
    except KeyboardInterrupt:
        print("\nStopped. Run the same command again to go on.", file=sys.stderr)
        sys.exit(130)


def _in_cluster() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def configure_jax(cluster: Cluster = Cluster()) -> None:
    """Settings that the library leaves alone. They must be made before JAX is imported."""
    import loky

    # One CPU device per core is faster than one device that spreads small products over all.
    if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(loky.cpu_count(), 8)))
    # Each device calls LAPACK by itself, and idle BLAS threads would spin on the others' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_dir() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    if cluster != Cluster():
        import jax

        try:
            jax.distributed.initialize(
                cluster.coordinator,
                cluster.processes,
                cluster.index,
                coordinator_bind_address=cluster.coordinator,
            )
        except (RuntimeError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"cannot join the other processes: {reason}") from None
