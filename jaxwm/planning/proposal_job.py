"""Train an action proposal with the common loop."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.backend.devices import whole_mesh
from jaxwm.models.network import MlpSizes, Params, init_params
from jaxwm.models.rollout import window_noise
from jaxwm.planning.proposal import Proposal, velocity
from jaxwm.training.batches import Draws, random_sampler
from jaxwm.training.loop import Job, Stage
from jaxwm.training.optimizers import make_optimizer
from jaxwm.training.recipes import Recipe

_VALIDATED = 4096


class Demonstrations(NamedTuple):
    features: Any  # [N, F], of about unit size
    actions: Any  # [N, K, A] what was done next


def proposal_job(train: Demonstrations, val: Demonstrations, recipe: Recipe, seed: int = 0) -> Job:
    [phase], (count, chunk, size) = recipe.phases, train.actions.shape
    scale = np.maximum(train.actions[:, 0].std(axis=0), 1e-3)
    sizes = recipe.network or MlpSizes()
    assert isinstance(sizes, MlpSizes)
    params = init_params(
        seed, train.features.shape[1] + chunk * size + 1, chunk * size, sizes.hidden
    )

    def loss(params: Params, data: Demonstrations, draws: Draws) -> jax.Array:
        target = (data.actions[draws.starts] / scale).reshape(-1, chunk * size)
        drawn = window_noise(0, draws.seeds, 1, (chunk * size + 1,))[:, 0]
        noise, time = drawn[:, 1:], jax.scipy.special.ndtr(drawn[:, :1] - 0.5)
        flow = velocity(params, data.features[draws.starts], noise + time * (target - noise), time)
        return jnp.square(flow - (target - noise)).mean(axis=1)

    def validate(proposal: Proposal) -> dict[str, float]:
        features, actions = (part[:: -(-len(part) // _VALIDATED)] for part in val)
        usual = jax.jit(Proposal.actions)(
            proposal, features, np.zeros((len(features), chunk * size))
        )
        return {"action_nmse": float(np.square((usual - actions) / scale).mean())}

    def sampler(proposal: Proposal) -> Any:
        return random_sampler(np.arange(count, dtype=np.int32), phase.batch, (seed,))

    return Job(
        params=params,
        data=train,
        stages=(Stage(phase.updates, sampler, loss, 512, phase.validations),),
        optimizer=make_optimizer(recipe, [phase.updates]),
        ema_decay=recipe.ema_decay,
        to_model=lambda params: Proposal(jax.device_get(params), scale, chunk),
        validate=validate,
        select_by="action_nmse",
        mesh=whole_mesh(),
    )
