"""Roll a model over many windows, a chunk at a time, and keep only their errors."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.devices import BATCH_AXIS, compile_sharded, on_cpu, replicate
from jaxwm.evaluation.physical import physical_errors, tipped_rows
from jaxwm.models.base import WorldModel
from jaxwm.rollout import cut_windows, window_noise

HORIZON = 100


@dataclass(frozen=True, eq=False)
class Windows:
    """The windows of one length on which every model is scored."""

    data: Trajectories
    schema: Schema
    horizon: int
    starts: np.ndarray  # [W] first rows
    upright: np.ndarray  # [W] no body is tipped over in any true state of the window

    @classmethod
    def of(
        cls, data: Trajectories, schema: Schema, horizon: int, limit: int | None = None
    ) -> "Windows":
        """Every window, or `limit` evenly spaced ones."""
        horizon = data.fit_horizon(horizon)
        starts = data.window_starts(horizon)
        if limit is not None and limit < len(starts):
            starts = starts[np.linspace(0, len(starts) - 1, limit).round().astype(int)]
        tipped_before = np.concatenate([[0], np.cumsum(tipped_rows(data.states, schema))])
        upright = tipped_before[starts + horizon + 1] == tipped_before[starts]
        return cls(data, schema, horizon, starts, upright)


class Scores(NamedTuple):
    """Squared errors in normalised space, in float64. A NaN counts as infinite."""

    by_window: np.ndarray  # [W]
    by_step: np.ndarray  # [2, T] mean over all windows, then over upright ones
    by_column: np.ndarray  # [2, S] likewise
    physical: dict[str, np.ndarray]  # field -> [W] millimetres or degrees, at the last step
    largest_state: float  # of any predicted number; the normaliser's own data reaches 1


def score_windows(
    model: WorldModel,
    windows: Windows,
    normalizer: Normalizer,
    mesh: Mesh,
    seed: int = 0,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Scores:
    """Score open-loop rollouts against the truth, in the space of `normalizer`."""
    data, total = windows.data, len(windows.starts)
    # On a CPU: few enough windows to stay in cache, and enough work to hide the call.
    per_device = max(256, 4096 // windows.horizon) if on_cpu(mesh) else 4096
    chunk = mesh.size * min(per_device, -(-total // mesh.size))
    constants = replicate((model, data.states, data.actions, normalizer, np.uint32(seed)), mesh)
    kernel = _kernel(mesh, windows.horizon)

    def launch(first: int) -> Any:
        with jax.enable_x64():  # for the sums only: the model's arrays stay float32
            return kernel(*constants, np.resize(windows.starts[first : first + chunk], chunk))

    by_window, physical, reaches = [], [], []
    sums = np.zeros((2, windows.horizon + data.sizes[0]))
    pending = launch(0)
    for first in range(0, total, chunk):
        starts, upright = (
            part[first : first + chunk] for part in (windows.starts, windows.upright)
        )
        results, pending = pending, launch(first + chunk) if first + chunk < total else None
        by_step, by_column, last, reach = (np.asarray(part)[: len(starts)] for part in results)
        both = np.concatenate([by_step, by_column], axis=1)
        both[np.isnan(both)] = np.inf
        by_window.append(both[:, : windows.horizon].mean(axis=1))
        sums += both.sum(axis=0), both[upright].sum(axis=0)
        reaches.append(reach.max())
        truth = data.states[starts + windows.horizon]
        physical.append(physical_errors(last, truth, windows.schema))
        on_progress(first + len(starts), total)

    with np.errstate(invalid="ignore"):  # there may be no upright window
        means = sums / [[total], [windows.upright.sum()]]
    by_field = {name: np.concatenate([part[name] for part in physical]) for name in physical[0]}
    step_means, column_means = np.hsplit(means, [windows.horizon])
    finite = np.isfinite(sums).all() and np.isfinite(reaches).all()
    largest = float(max(reaches)) if finite else np.inf
    return Scores(np.concatenate(by_window), step_means, column_means, by_field, largest)


@functools.cache
def _kernel(mesh: Mesh, horizon: int) -> Callable[..., Any]:
    def errors(
        model: WorldModel,
        states: jax.Array,
        actions: jax.Array,
        normalizer: Normalizer,
        seed: jax.Array,
        starts: jax.Array,
    ) -> tuple[jax.Array, ...]:
        noise = window_noise(seed, starts, horizon, model.noise_shape)
        predicted = model.predict(states[starts], cut_windows(actions, starts, horizon), noise)
        truth = cut_windows(states, starts + 1, horizon)
        squared = jnp.square((predicted.astype(jnp.float64) - truth) / normalizer.scale)
        reach = jnp.abs(normalizer.normalize(predicted)).max(axis=(1, 2))
        return squared.mean(axis=2), squared.mean(axis=1), predicted[:, -1], reach

    whole, shared_out = PartitionSpec(), PartitionSpec(BATCH_AXIS)
    return compile_sharded(errors, mesh, (*[whole] * 5, shared_out), shared_out)
