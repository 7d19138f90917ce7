"""What all commands share. Heavy imports wait until the options are parsed."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import tyro

from jaxwm.errors import InputError
from jaxwm.files import cache_dir

Options = TypeVar("Options")


def run_command(
    options: type[Options], run: Callable[[Options], None], argv: Sequence[str] | None
) -> None:
    """Parse, run, and turn what a user can cause into one line and a non-zero exit."""
    name = run.__globals__["__spec__"].name.rpartition(".")[2]
    flags = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    try:
        run(tyro.cli(options, args=argv, prog=f"jaxwm {name}", config=flags))
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\nStopped. Run the same command again to go on.", file=sys.stderr)
        sys.exit(130)


def configure_jax() -> None:
    """Settings that the library leaves alone. They must be made before JAX is imported."""
    import loky

    # One CPU device per core is faster than one device that spreads small products over all.
    if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(loky.cpu_count(), 8)))
    # Each device calls LAPACK by itself, and idle BLAS threads would spin on the others' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_dir() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
