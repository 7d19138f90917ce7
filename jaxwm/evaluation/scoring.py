"""Roll a model over many windows, a chunk at a time, and keep only their errors."""

import functools
from collections.abc import Callable, Sequence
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
from jaxwm.data.geometry import difference
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Geometry, Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.evaluation.physical import physical_errors, squared_misses
from jaxwm.models.base import Origin, WorldModel
from jaxwm.models.history import History
from jaxwm.models.rollout import window_noise
from jaxwm.models.unchanged import Unchanged

HORIZON = 100
_MOST_STEPS = 409_600  # that one device predicts in one call, however long a window is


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
        if (measured := data.measured) is not None:
            # A row that was filled in knows of the rows after it, so no prediction starts there.
            seen = np.cumsum(measured)
            starts = starts[measured[starts] & (seen[starts + horizon] > seen[starts])]
        if not len(starts):
            raise InputError(f"no two measured rows lie within {horizon} step(s) of each other")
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

    def scored(self, starts: np.ndarray) -> np.ndarray:
        """[B, T] for present rows [B]: which of the following rows were measured, not filled in."""
        if (measured := self.data.measured) is None:
            return np.ones((len(starts), self.horizon), bool)
        return np.asarray(measured[starts[:, None] + np.arange(1, self.horizon + 1)])


class Scores(NamedTuple):
    """Squared errors in normalised space, in float64. A NaN counts as infinite."""

    by_window: np.ndarray  # [W]
    by_step: np.ndarray  # [2, T] mean over all windows, then over those inside the subset
    by_column: np.ndarray  # [2, S] likewise
    physical: dict[str, np.ndarray]  # field -> millimetres or degrees, at each last step
    largest_state: float  # of any predicted number; the normaliser's own data reaches 1
    uncertainty: np.ndarray | None  # [W] the model's own, averaged over the steps
    misses: "Misses | None" = None


class Misses(NamedTuple):
    """Mean squared errors in each column's own unit, as `squared_misses` gives them."""

    by_step: np.ndarray  # [T, S]
    by_window: np.ndarray  # [W, S]


class _Chunk(NamedTuple):
    """The errors of B windows. A row that is not scored adds nothing to them."""

    by_step: Any  # [B, T]
    by_column: Any  # [B, S] a mean over the scored steps
    last: Any  # [B, S] the last predicted state
    reach: Any  # [B]
    doubt: Any  # [B] or None
    misses: Any  # [B, S] like by_column, or None


def score_windows(
    model: WorldModel,
    windows: Windows,
    normalizer: Normalizer,
    mesh: Mesh,
    seed: int = 0,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    ignored: Sequence[int] = (),
    in_own_units: bool = False,
) -> Scores:
    """Score open-loop rollouts against the measured rows, in the space of `normalizer`.

    Errors go the short way round the schema's angles and quaternions. The `ignored` columns have
    no part in a mean over columns. `in_own_units` adds `Scores.misses`.
    """
    data, total, horizon = windows.data, len(windows.starts), windows.horizon
    # On a CPU: few enough windows to stay in cache, and enough work to hide the call.
    per_device = max(256, 4096 // horizon) if on_cpu(mesh) else 4096
    per_device = min(per_device, max(1, _MOST_STEPS // horizon))
    chunk = mesh.size * min(per_device, -(-total // mesh.size))
    origin, centred = model.centred()
    if type(model) is Unchanged and data.states.dtype == np.float64:  # any origin suits it
        origin = Origin(normalizer.offset.astype(np.float64), np.zeros(()))
    origin = origin or Origin.none()
    scaled = Normalizer(np.float32(normalizer.offset - origin.state), np.float32(normalizer.scale))
    counted = ~np.isin(np.arange(data.sizes[0]), ignored)
    level = np.broadcast_to(np.float32(origin.state), counted.shape)
    constants = replicate((centred, scaled, level, counted, np.uint32(seed)), mesh)
    kernel = _kernel(mesh, needs_ynn(model), windows.schema.geometry, in_own_units)
    on_host = jax.device_get(model)

    def launch(first: int) -> Any:
        # Windows are cut here, so that no device needs a copy of all the data.
        starts = np.resize(windows.starts[first : first + chunk], chunk)
        scored = windows.scored(starts) & (np.arange(chunk) < total - first)[:, None]
        parts = zip(windows.cut(on_host, starts), (*origin, origin.state), strict=True)
        cut = [np.asarray(part - centre, np.float32) for part, centre in parts]
        with jax.enable_x64():  # for the sums only: the model's arrays stay float32
            return kernel(*constants, starts, scored, *cut)

    by_window, physical, reaches, doubts, misses = [], [], [], [], []
    sums, counts = np.zeros((2, 2, horizon + data.sizes[0]))
    missed = np.zeros((horizon, data.sizes[0]))
    firsts = range(0, total, chunk)
    for first, results in zip(firsts, one_ahead(map(launch, firsts)), strict=True):
        starts, inside = (part[first : first + chunk] for part in (windows.starts, windows.inside))
        padded, missed_by_device = jax.device_get(results)
        found, scored = jax.tree.map(itemgetter(slice(len(starts))), padded), windows.scored(starts)
        both = np.concatenate([found.by_step, found.by_column], axis=1)
        both[np.isnan(both)] = np.inf
        by_window.append(both[:, :horizon].sum(axis=1) / scored.sum(axis=1))
        present = np.concatenate([scored, np.ones(found.by_column.shape, bool)], axis=1)
        sums += both.sum(axis=0), both[inside].sum(axis=0)
        counts += present.sum(axis=0), present[inside].sum(axis=0)
        reaches.append(found.reach.max())
        doubts.append(found.doubt)
        if in_own_units:
            misses.append(found.misses)
            missed += missed_by_device.sum(axis=0)
        ends = scored[:, -1]
        last, truth = found.last[ends] + origin.state, data.states[starts[ends] + horizon]
        physical.append(physical_errors(last, truth, windows.schema))
        on_progress(first + len(starts), total)

    with np.errstate(invalid="ignore"):  # a step, or the subset, may have no window
        step_means, column_means = np.hsplit(sums / counts, [horizon])
        missed /= counts[0, :horizon, None]
    finite = np.isfinite(sums).all() and np.isfinite(reaches).all()
    return Scores(
        np.concatenate(by_window),
        step_means,
        column_means,
        {name: np.concatenate([part[name] for part in physical]) for name in physical[0]},
        float(max(reaches)) if finite else np.inf,
        None if doubts[0] is None else np.concatenate(doubts),
        Misses(missed, np.concatenate(misses)) if in_own_units else None,
    )


@functools.cache
def _kernel(mesh: Mesh, ynn: bool, geometry: Geometry, in_own_units: bool) -> Callable[..., Any]:
    def errors(
        model: WorldModel,
        normalizer: Normalizer,
        level: jax.Array,  # [S] what was taken off the states
        counted: jax.Array,  # [S] bool
        seed: jax.Array,
        starts: jax.Array,
        scored: jax.Array,  # [B, T] bool
        states: jax.Array,
        actions: jax.Array,
        truth: jax.Array,
    ) -> tuple[_Chunk, jax.Array | None]:
        noise = window_noise(seed, starts, truth.shape[1], model.noise_shape)
        between, ahead = jnp.split(actions, [states.shape[1] - 1], axis=1)
        # JAX remembers the type that it gave a model's NumPy constant, and 64 bits would break
        # the training step that meets it next.
        with jax.enable_x64(False):
            predicted, doubt = model.unroll(model.begin(History(states, between)), ahead, noise)
        # Which of q and -q is nearer can be told only about the quaternion's own zero.
        turning = [column for columns in geometry.quaternions for column in columns]
        pair = [part.astype(jnp.float64) for part in (predicted, truth)]
        if turning:
            pair = [part + np.isin(np.arange(len(level)), turning) * level for part in pair]
        kept, steps = scored[..., None], scored.sum(axis=1, keepdims=True)
        error = difference(pair[0], pair[1], geometry)
        squared = jnp.where(kept, jnp.square(error / normalizer.scale), 0)
        misses = missed = None
        if in_own_units:
            each = squared_misses(pair[0], pair[1], geometry)
            each = jnp.where(kept, jnp.where(jnp.isnan(each), jnp.inf, each), 0)
            misses, missed = each.sum(axis=1) / steps, each.sum(axis=0, keepdims=True)
        return _Chunk(
            by_step=(squared * counted).sum(axis=2) / counted.sum(),
            by_column=squared.sum(axis=1) / steps,
            last=predicted[:, -1],
            reach=jnp.abs(normalizer.normalize(predicted)).max(axis=(1, 2)),
            doubt=None if doubt is None else doubt.mean(axis=1),
            misses=misses,
        ), missed

    whole, shared_out = PartitionSpec(), PartitionSpec(BATCH_AXIS)
    return compile_sharded(errors, mesh, (*[whole] * 5, *[shared_out] * 5), shared_out, ynn)
