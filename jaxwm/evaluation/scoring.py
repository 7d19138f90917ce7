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
from jaxwm.data.dataset import Subset
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.evaluation.physical import physical_errors
from jaxwm.models.base import Origin, WorldModel
from jaxwm.models.history import History
from jaxwm.models.rollout import window_noise
from jaxwm.models.unchanged import Unchanged

HORIZON = 100


@dataclass(frozen=True, eq=False)
class Windows:
    """The windows of one length on which every model is scored."""

    data: Trajectories
    schema: Schema
    horizon: int
    context: int  # rows that were observed, up to the present one
    starts: np.ndarray  # [W] the present rows
    subset: Subset | None
    inside: np.ndarray  # [W] every true state from the present on is in the subset, if any

    @classmethod
    def of(
        cls,
        data: Trajectories,
        schema: Schema,
        horizon: int,
        limit: int | None = None,
        *,
        context: int = 1,
        subset: Subset | None = None,
    ) -> "Windows":
        """Every window, or `limit` evenly spaced ones. Short episodes shorten them.

        The horizon then gives way down to the context's length, and after that both do.
        """
        steps = data.fit_horizon(context - 1 + horizon)
        horizon = max(steps - context + 1, min(horizon, (steps + 1) // 2))
        context = steps - horizon + 1
        starts = data.window_starts(steps) + context - 1
        if limit is not None and limit < len(starts):
            starts = starts[np.linspace(0, len(starts) - 1, limit).round().astype(int)]
        inside = np.ones(len(starts), bool)
        if subset:
            outside_before = np.concatenate([[0], np.cumsum(~subset.contains(data.states))])
            inside = outside_before[starts + horizon + 1] == outside_before[starts]
        return cls(data, schema, horizon, context, starts, subset, inside)

    def cut(self, model: WorldModel, starts: np.ndarray) -> tuple[np.ndarray, ...]:
        """For present rows [B]: what `model.rollout` takes, and the true states [B, T, S]."""
        data, rows = self.data, starts[:, None] + np.arange(self.horizon)
        first, resting = data.bounds[data.episode_of(starts)], np.asarray(model.resting_actions)
        past = History.at(data.states, data.actions, starts, first, resting)
        actions = np.concatenate([past.actions, data.actions.take(rows, axis=0)], axis=1)
        return np.asarray(past.states), actions, data.states.take(rows + 1, axis=0)


class Scores(NamedTuple):
    """Squared errors in normalised space, in float64. A NaN counts as infinite."""

    by_window: np.ndarray  # [W]
    by_step: np.ndarray  # [2, T] mean over all windows, then over those inside the subset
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
    origin, centred = model.centred()
    if type(model) is Unchanged and data.states.dtype == np.float64:  # any origin suits it
        origin = Origin(normalizer.offset.astype(np.float64), np.zeros(()))
    origin = origin or Origin.none()
    scaled = Normalizer(np.float32(normalizer.offset - origin.state), normalizer.scale)
    constants = replicate((centred, scaled, np.uint32(seed)), mesh)
    on_host = jax.device_get(model)

    def launch(first: int) -> Any:
        # Windows are cut here, so that no device needs a copy of all the data.
        starts = np.resize(windows.starts[first : first + chunk], chunk)
        parts = zip(windows.cut(on_host, starts), (*origin, origin.state), strict=True)
        cut = [np.asarray(part - centre, np.float32) for part, centre in parts]
        with jax.enable_x64():  # for the sums only: the model's arrays stay float32
            return _kernel(mesh, needs_ynn(model))(*constants, starts, *cut)

    by_window, physical, reaches, doubts = [], [], [], []
    sums = np.zeros((2, windows.horizon + data.sizes[0]))
    firsts = range(0, total, chunk)
    for first, results in zip(firsts, one_ahead(map(launch, firsts)), strict=True):
        starts, inside = (part[first : first + chunk] for part in (windows.starts, windows.inside))
        fetched = jax.tree.map(itemgetter(slice(len(starts))), jax.device_get(results))
        by_step, by_column, last, reach, doubt = fetched
        doubts.append(doubt)
        both = np.concatenate([by_step, by_column], axis=1)
        both[np.isnan(both)] = np.inf
        by_window.append(both[:, : windows.horizon].mean(axis=1))
        sums += both.sum(axis=0), both[inside].sum(axis=0)
        reaches.append(reach.max())
        truth = data.states[starts + windows.horizon]
        physical.append(physical_errors(last + origin.state, truth, windows.schema))
        on_progress(first + len(starts), total)

    with np.errstate(invalid="ignore"):  # there may be no window inside the subset
        means = sums / [[total], [windows.inside.sum()]]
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
        truth: jax.Array,
    ) -> tuple[Any, ...]:
        noise = window_noise(seed, starts, truth.shape[1], model.noise_shape)
        between, ahead = jnp.split(actions, [states.shape[1] - 1], axis=1)
        predicted, doubt = model.unroll(model.begin(History(states, between)), ahead, noise)
        squared = jnp.square((predicted.astype(jnp.float64) - truth) / normalizer.scale)
        reach = jnp.abs(normalizer.normalize(predicted)).max(axis=(1, 2))
        doubt = None if doubt is None else doubt.mean(axis=1)
        return squared.mean(axis=2), squared.mean(axis=1), predicted[:, -1], reach, doubt

    whole, shared_out = PartitionSpec(), PartitionSpec(BATCH_AXIS)
    return compile_sharded(errors, mesh, (*[whole] * 3, *[shared_out] * 4), shared_out, ynn)
