"""Roll a model over many windows, a chunk at a time, and keep only their errors."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxwm.backend.compiler import needs_ynn
from jaxwm.backend.devices import BATCH_AXIS, compile_sharded, on_cpu, one_ahead, replicate
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.evaluation.physical import physical_errors, tipped_rows
from jaxwm.models.base import WorldModel
from jaxwm.models.rollout import window_noise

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
    uncertainty: np.ndarray | None  # [W] the model's own, averaged over the steps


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
    constants = replicate((model, normalizer, np.uint32(seed)), mesh)

    def launch(first: int) -> Any:
        # Windows are cut here, so that no device needs a copy of all the data.
        starts = np.resize(windows.starts[first : first + chunk], chunk)
        rows = starts[:, None] + np.arange(windows.horizon + 1)
        cut = data.states.take(rows, axis=0), data.actions.take(rows[:, :-1], axis=0)
        with jax.enable_x64():  # for the sums only: the model's arrays stay float32
            return _kernel(mesh, needs_ynn(model))(*constants, starts, *cut)

    by_window, physical, reaches, doubts = [], [], [], []
    sums = np.zeros((2, windows.horizon + data.sizes[0]))
    firsts = range(0, total, chunk)
    for first, results in zip(firsts, one_ahead(map(launch, firsts)), strict=True):
        starts, upright = (
            part[first : first + chunk] for part in (windows.starts, windows.upright)
        )
        fetched = jax.tree.map(itemgetter(slice(len(starts))), jax.device_get(results))
        by_step, by_column, last, reach, doubt = fetched
        doubts.append(doubt)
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
    uncertainty = None if doubts[0] is None else np.concatenate(doubts)
    return Scores(
        np.concatenate(by_window), step_means, column_means, by_field, largest, uncertainty
    )


@functools.cache
def _kernel(mesh: Mesh, ynn: bool) -> Callable[..., Any]:
    def errors(
        model: WorldModel,
        normalizer: Normalizer,
        seed: jax.Array,
        starts: jax.Array,
        states: jax.Array,
        actions: jax.Array,
    ) -> tuple[Any, ...]:
        noise = window_noise(seed, starts, actions.shape[1], model.noise_shape)
        predicted, doubt = model.unroll(model.start(states[:, :1], actions[:, :0]), actions, noise)
        squared = jnp.square((predicted.astype(jnp.float64) - states[:, 1:]) / normalizer.scale)
        reach = jnp.abs(normalizer.normalize(predicted)).max(axis=(1, 2))
        doubt = None if doubt is None else doubt.mean(axis=1)
        return squared.mean(axis=2), squared.mean(axis=1), predicted[:, -1], reach, doubt

    whole, shared_out = PartitionSpec(), PartitionSpec(BATCH_AXIS)
    return compile_sharded(errors, mesh, (*[whole] * 3, *[shared_out] * 3), shared_out, ynn)
