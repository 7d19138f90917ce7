"""Find the columns whose level does not matter, such as x and y on a flat floor.

A model that reads them learns the training area by heart, and fails outside it. The data has to
show both that the level varies freely, and that knowing it does not help to predict any column.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxwm.arrays import PyTree
from jaxwm.families.latent.chart import features, move_between
from jaxwm.families.latent.log import Log, fitted, flat, least_squares, rms
from jaxwm.models.network import Params, apply_network, init_params

MAX_EXPLAINED = 0.9  # share of a free level's variance that the rest of a window may account for
MAX_GAIN = 1.1  # of any column's error, from knowing a level that does not matter
MAX_EDGE_ERROR = 2.0  # of a column's own step at an end of its range, against anywhere
_EDGE, _FLOOR = 0.002, 0.01  # shares of a column's range, and of its usual step
MIN_GROWTH = 1.7  # of its change, over four times as many steps; a random walk has 2
MIN_TRANSITIONS = 2000  # fewer cannot show that something has no effect
_STRIDE, _WINDOWS, _WANDERING_STEPS = 4, 20_000, 64
_HIDDEN, _UPDATES, _BATCH = (64, 64), 2000, 128


def unread_columns(log: Log) -> tuple[int, ...]:
    """Those of `log.layout.read` of which a model should see only the changes."""
    layout = log.layout
    stride = max(1, min(_STRIDE, log.data.fit_horizon(2 * _STRIDE) // 2))
    if log.data.fit_horizon(2) < 2 or log.data.transitions < MIN_TRANSITIONS:
        return ()
    points, actions = log.windows(stride + 1, stride, _WINDOWS)
    steps = np.asarray(move_between(layout, log.chart, points[:, :-1], points[:, 1:]))
    before, after = np.split(steps, 2, axis=1)
    seen, pushes = np.asarray(features(layout, points[:, stride])), actions[:, :-1]
    # Every other tenth of the rows is held out.
    held_out = np.arange(len(seen)) * 10 // len(seen) % 2 == 1

    # A level that follows from the rest, as in any system that settles, was never varied freely.
    def is_free(column: int) -> bool:
        rest = np.hstack([np.delete(seen, column, axis=1), flat(steps), flat(pushes)])
        layer = least_squares(rest[~held_out], seen[~held_out][:, [column]], 1e-6)
        left = rms(fitted(layer, rest[held_out])[:, 0] - seen[held_out, column]) ** 2
        return bool(left > (1 - MAX_EXPLAINED) * seen[:, column].var())

    free = [column for column in np.flatnonzero(_wandering(log)).tolist() if is_free(column)]
    if not free:
        return ()
    halves = pushes.reshape(len(pushes), 2, stride, -1).mean(axis=2) if pushes.size else pushes
    others = [
        np.delete(seen, free, axis=1),
        before.sum(axis=1)[:, free],
        flat(halves),
        pushes[:, stride],
    ]
    parts = seen[:, free], np.hstack(others), np.hstack([after[:, 0], after.sum(axis=1)])
    table = [((part - part.mean(0)) / (part.std(0) + 1e-9)).astype(np.float32) for part in parts]
    sizes = 2 * len(free) + table[1].shape[1], table[2].shape[1]
    params = _fit(init_params(0, *sizes, _HIDDEN), [part[~held_out] for part in table])
    tested = [part[held_out] for part in table]
    shown = np.vstack([np.ones(len(free)), 1 - np.eye(len(free))]).astype(np.float32)
    misses = [np.asarray(_misses(params, tested, each)) for each in shown]
    errors = np.array([[*np.median(abs(each), axis=0), *rms(each)] for each in misses]) + _FLOOR
    gains = (errors[1:] / errors[0]).max(axis=1)

    # An end stop acts too rarely to show in those. Rows pile up at it, and are mispredicted there.
    def is_stopped(index: int) -> bool:
        level, own = tested[0][:, index], misses[1 + index][:, layout.move_size + free[index]]
        ends = (abs(level - end) < _EDGE * np.ptp(level) for end in (level.min(), level.max()))
        usual = rms(own) + _FLOOR
        return any(at.mean() > 3 * _EDGE and rms(own[at]) > MAX_EDGE_ERROR * usual for at in ends)

    unread = (index for index, gain in enumerate(gains) if gain < MAX_GAIN)
    return tuple(layout.read[free[index]] for index in unread if not is_stopped(index))


def _wandering(log: Log) -> np.ndarray:
    """[read] whether a column keeps going. One that is pulled back or stopped soon levels off."""
    steps = log.data.fit_horizon(_WANDERING_STEPS)
    levels = log.windows(1, steps, 2000)[0][..., : len(log.layout.read)]
    early, late = (rms(levels[:, step] - levels[:, 0]) for step in (steps // 4, steps))
    return np.asarray(late > MIN_GROWTH * early)


@jax.jit
def _misses(params: Params, table: PyTree, shown: jax.Array) -> jax.Array:
    """[N, O] errors of a network that sees only the `shown` levels [F] or [N, F]."""
    levels, others, targets = table
    inputs = jnp.hstack([levels * shown, jnp.broadcast_to(shown, levels.shape), others])
    return apply_network(params, inputs) - targets


@jax.jit
def _fit(params: Params, table: PyTree) -> Params:
    """One network learns to predict with each level and without it, which is hidden at random."""
    optimizer = optax.adamw(optax.linear_schedule(1e-2, 0, _UPDATES), weight_decay=0.1)

    def loss(params: Params, batch: PyTree, shown: jax.Array) -> jax.Array:
        misses = _misses(params, batch, shown)
        return (
            abs(misses) + 4 * misses**2
        ).mean()  # precise on the usual rows, and alert to rare ones

    def update(state: PyTree, key: jax.Array) -> tuple[PyTree, None]:
        row_key, key = jax.random.split(key)
        rows = jax.random.randint(row_key, (_BATCH,), 0, len(table[0]))
        batch = [part[rows] for part in table]
        shown = jax.random.bernoulli(key, 0.7, batch[0].shape).astype(jnp.float32)
        gradient = jax.grad(loss)(state[0], batch, shown)
        changes, moments = optimizer.update(gradient, state[1], state[0])
        return (optax.apply_updates(state[0], changes), moments), None

    keys = jax.random.split(jax.random.key(0), _UPDATES)
    trained: Params = jax.lax.scan(update, (params, optimizer.init(params)), keys)[0][0]
    return trained
