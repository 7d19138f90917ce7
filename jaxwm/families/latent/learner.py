"""Train the latent model on its own free runs, from a linear model or an earlier latent one."""

from dataclasses import dataclass, replace
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.arrays import Array
from jaxwm.errors import InputError, check_counts
from jaxwm.families.latent.chart import move_between, moved, to_points
from jaxwm.families.latent.free_runs import FreeRuns
from jaxwm.families.latent.log import Log, rms
from jaxwm.families.latent.model import LatentModel, Map, Params, advance, encode
from jaxwm.families.latent.scaling import Scaling, scalings_of
from jaxwm.families.latent.start import USUAL_CONTEXT, Survey, survey, unread_of
from jaxwm.families.latent.subspace import LinearFit
from jaxwm.models.base import Carry, WorldModel
from jaxwm.models.layers import MAX_WIDTH
from jaxwm.models.rollout import scan_steps, window_noise
from jaxwm.training.batches import Draws
from jaxwm.training.corpus import Corpus, Rows
from jaxwm.training.learner import Learner
from jaxwm.training.recipes import Phase, Recipe
from jaxwm.training.update import Loss

LOST = 3.0  # times the error of "nothing changes"; from there on a run teaches nothing more
MAX_COUNT = 64  # of layers, members and spare hidden numbers
_USUAL_HIDDEN = 4
_SLACK = 1.1  # a simpler linear start is preferred while its error is within this of the best


@dataclass(frozen=True)
class LatentSizes:
    """The sizes of a latent model. Unusable values raise `InputError`.

    Args:
        width: a layer has this many tanh units, and as many gated ones.
        layers: of the transition's network. The encoder's has one.
        members: separate models, whose paths are averaged.
        hidden: the size of the hidden state. Default: what the linear start needs, and at least 4.
        noise: shakes each step in training by this share of a usual step, against overfitting.
        unread: the state columns whose level is not read. Default: decided from the data.
    """

    width: int = 16
    layers: int = 2
    members: int = 4
    hidden: int | None = None
    noise: float = 0.0
    unread: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        check_counts("a latent model", MAX_WIDTH, width=self.width)
        check_counts("a latent model", MAX_COUNT, layers=self.layers, members=self.members)
        if (self.hidden or 0) not in range(MAX_COUNT + 1) or not 0 <= self.noise <= 10:
            raise InputError(
                f"a latent model needs 0 to {MAX_COUNT} hidden numbers, and noise from 0 to 10"
            )


def latent_learner(corpus: Corpus, recipe: Recipe, seed: int, init: WorldModel | None) -> Learner:
    sizes = recipe.network
    assert isinstance(sizes, LatentSizes)
    if init is not None:
        return fine_tuner(corpus, recipe, init, LatentModel, sizes.noise)
    found = surveyed(corpus, sizes.unread)
    log, hidden = found.log, _USUAL_HIDDEN if sizes.hidden is None else sizes.hidden
    fit = found.simplest(_SLACK, USUAL_CONTEXT, hidden, sizes.hidden)
    linear = _with_spare_hidden(fit, max(0, hidden - fit.order), log.layout.move_size, corpus)

    def networks(member: int) -> Params:
        generator = np.random.default_rng((seed, member))
        depths = {"encoder": 1, "transition": sizes.layers}
        return {
            name: _network(generator, linear[name], sizes.width, depths[name]) for name in linear
        }

    first = jax.tree.map(
        lambda *leaves: np.array(leaves, np.float32), *map(networks, range(sizes.members))
    )
    base = jax.tree.map(np.zeros_like, first)
    for name in base:
        base[name]["linear"] = jax.tree.map(np.add, base[name]["linear"], linear[name]["linear"])
    model = LatentModel(
        jax.tree.map(np.float32, base), log.chart, *log.normalizers, log.layout, fit.context
    )
    return replace(changing(corpus, recipe, model, sizes.noise), params=first)


def surveyed(corpus: Corpus, unread: tuple[int, ...] | None) -> Survey:
    """The linear models of the corpus's one dataset."""
    if len(corpus.datasets) > 1:
        raise InputError("this model learns one task; for several, choose the diffusion model")
    [dataset] = corpus.datasets
    geometry = dataset.schema.geometry
    turning = {angle.column for angle in geometry.angles}.union(*geometry.quaternions)
    if unread and not set(unread) <= set(range(dataset.schema.sizes[0])) - turning:
        raise InputError(f"unread must number columns of the state that do not turn, not {unread}")
    unread = unread_of(dataset) if unread is None else tuple(sorted(set(unread)))
    return survey(dataset, corpus.history, unread)


def fine_tuner(
    corpus: Corpus, recipe: Recipe, init: WorldModel, kind: type[LatentModel], noise: float
) -> Learner:
    """Train on from `init`, which keeps its sizes, its chart and its normalisers."""
    if type(init) is not kind or len(corpus.datasets) > 1:
        raise InputError(f"only a {kind.__name__} can be fine-tuned as one, on one task")
    corpus.environments.canonical.check(init.sizes, "the model to fine-tune")
    if corpus.datasets[0].train.fit_horizon(init.context) < init.context:
        raise InputError(f"the model needs episodes of more than {init.context} rows")
    return changing(corpus, recipe, jax.device_get(init), noise)


def changing(corpus: Corpus, recipe: Recipe, model: LatentModel, noise: float) -> Learner:
    """Learn a change to `model`. It starts at zero, and weight decay draws it back there."""
    states, actions = model.state_normalizer, model.action_normalizer
    corpus = replace(corpus, state_normalizer=states, action_normalizer=actions)
    log = Log(corpus.datasets[0].train, corpus.normalizers, model.layout, model.chart)
    one = jax.tree.map(itemgetter(0), model.params)
    scalings, usual_step = scalings_of(log, one, model.context)

    def loss(phase: Phase) -> Loss:
        runs = FreeRuns.of(log, model.context, phase.horizon)
        still = rms(runs.still)
        # Between counting each column's whole motion, and only what the start gets wrong of it.
        units = still * np.sqrt(runs.shares(one, model.context).clip(1e-4, 1))
        return _loss(
            model,
            scalings,
            phase.horizon,
            np.array([units, LOST * still], np.float32),
            (noise * usual_step).astype(np.float32),
        )

    def to_model(trained: Params) -> LatentModel:
        members = (
            _added(scalings, *jax.tree.map(itemgetter(index), (model.params, trained)))
            for index in range(count)
        )
        return replace(model, params=jax.tree.map(lambda *leaves: np.stack(leaves), *members))

    count = len(model.params["encoder"]["linear"]["bias"])
    data = corpus.rows(replace(recipe, relabelled=False, conditioned=False))
    params = jax.tree.map(np.zeros_like, model.params)
    return Learner(params, data, loss, to_model, lambda phase: 256, count, starts_fitted=True)


def _loss(
    model: LatentModel, scalings: dict[str, Scaling], horizon: int, limits: Array, shake: Array
) -> Loss:
    """`limits` [2, D] holds each column's unit of error, and the error of a run that is lost."""
    layout, chart, context, (units, lost_at) = model.layout, model.chart, model.context, limits
    size, move_size = model.sizes[0], layout.move_size

    def member_loss(base: Params, trained: Params, draws: Draws, data: Rows) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            params = _added(scalings, base, trained)
        rows = data.windows(draws.starts, horizon)
        points, actions = to_points(layout, chart, rows[..., :size]), rows[:, :-1, size:]
        start = encode(
            layout, chart, params["encoder"], points[:, :context], actions[:, : context - 1]
        )
        kicks = shake * window_noise(0, draws.seeds, horizon, shake.shape) if shake.any() else None

        def step(now: Carry, action: jax.Array, kick: jax.Array | None) -> tuple[Carry, Array]:
            if kick is not None:
                now = (
                    moved(layout, chart, now[0], kick[:, :move_size]),
                    now[1] + kick[:, move_size:],
                )
            now = advance(layout, chart, params["transition"], now, action)
            return now, now[0]

        _, path = scan_steps(step, start, actions[:, context - 1 :], kicks)
        misses = move_between(layout, chart, points[:, context:], path)
        # The gradient of a run that has gone astray is noise, and a model that follows it never
        # recovers. Up to that point, the run shows exactly what went wrong.
        lost = jax.lax.cummax(jnp.square(misses / lost_at).mean(axis=2), axis=1) > 1
        misses = jnp.where(lost.at[:, 0].set(False)[..., None], lost_at, misses)
        return jnp.log1p(jnp.sqrt(jnp.square(misses / units).mean(axis=1) + 1e-8)).mean(axis=1)

    def loss(trained: Params, data: Rows, draws: Draws) -> jax.Array:
        # One member after another: a CPU's fast products take no batch of kernels.
        members = model.params, trained, jax.tree.map(jnp.transpose, draws)
        losses: jax.Array = jax.lax.map(
            lambda member: member_loss(member[0], member[1], member[2], data), members
        )
        return losses.sum(axis=0)

    return loss


def _added(scalings: dict[str, Scaling], base: Params, trained: Params) -> Params:
    return {name: scalings[name].added(base[name], trained[name]) for name in base}


def _network(generator: np.random.Generator, linear: Map, width: int, layers: int) -> Map:
    """The first change to a `linear` map: random hidden layers, and no effect yet."""
    inputs, outputs = linear["linear"]["kernel"].shape
    network: Map = jax.tree.map(np.zeros_like, linear)
    for index in range(layers):
        kernel = generator.normal(0, 0.7 * max(1, inputs) ** -0.5, (inputs, 3 * width))
        network[f"layer{index}"] = {"kernel": kernel, "bias": generator.normal(0, 0.3, 3 * width)}
        inputs = 2 * width
    return network | {"output": {"kernel": np.zeros((inputs, outputs)), "bias": np.zeros(outputs)}}


def _with_spare_hidden(fit: LinearFit, spare: int, move_size: int, corpus: Corpus) -> Params:
    """More hidden numbers, which start at zero and fade at different rates."""
    params: Params = jax.tree.map(
        lambda leaf: np.pad(leaf, [(0, 0)] * (leaf.ndim - 1) + [(0, spare)]), fit.params
    )
    layer = params["transition"]["linear"]
    fading = np.pad(-np.diag(np.geomspace(0.3, 0.05, spare)), [(0, 0), (move_size + fit.order, 0)])
    first_action = len(layer["kernel"]) - len(corpus.action_normalizer.scale)
    layer["kernel"] = np.insert(layer["kernel"], first_action, fading, axis=0)
    return params
