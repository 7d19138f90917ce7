"""The reference update, written again in plain PyTorch."""

import copy
from dataclasses import replace

import pytest
import torch

import bridge
from bridge.torch_models import module_from_payload
from jaxwm.training.loop import run_job
from jaxwm.training.model_job import model_job
from jaxwm.training.recipes import REFERENCE
from tests import toys

# Two episodes give 60 windows, so each epoch is four batches of 13 and a short one of 8.
PUBLISHED = replace(
    REFERENCE, phases=(replace(REFERENCE.phases[0], batch=13, validations=1),), products="float32"
)
EXAGGERATED = replace(
    PUBLISHED,
    phases=(replace(PUBLISHED.phases[0], learning_rate=1e-3),),
    weight_decay=5.0,
    clip_norm=1e-3,
    ema_decay=0.8,
)


def train_in_torch(job, recipe, data):
    module = module_from_payload(bridge.to_payload(job.to_model(job.params)))
    network, ema = module.network, copy.deepcopy(module.network)
    states = module.state_normalizer.normalize(torch.tensor(data.states))
    actions = module.action_normalizer.normalize(torch.tensor(data.actions))
    rate = recipe.phases[0].learning_rate
    optimizer = torch.optim.AdamW(network.parameters(), rate, weight_decay=recipe.weight_decay)
    draws, all_weights = job.stages[0].sampler(None)(0, 20)
    for starts, weights in zip(draws.starts, all_weights, strict=True):
        rows = torch.tensor(starts[weights > 0])[:, None] + torch.arange(100)
        predicted = states[rows] + network(torch.cat([states[rows], actions[rows]], -1))
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(predicted, states[rows + 1]).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.clip_norm)
        optimizer.step()
        with torch.no_grad():
            for average, weight in zip(ema.parameters(), network.parameters(), strict=True):
                average.lerp_(weight, 1 - recipe.ema_decay)
    return torch.stack([flat(network), flat(ema)])


def flat(network):
    return torch.nn.utils.parameters_to_vector(network.parameters()).detach()


@pytest.mark.parametrize("recipe", [PUBLISHED, EXAGGERATED], ids=["published", "exaggerated"])
def test_weights_and_ema_agree_after_20_updates(dataset, recipe):
    dataset = replace(dataset, train=toys.pendulum(2))
    job = model_job([dataset], recipe)
    final = run_job(job)
    assert final.step == 20

    def vector(params):
        return flat(module_from_payload(bridge.to_payload(job.to_model(params))).network)

    ours = torch.stack([vector(final.state.params), vector(final.state.ema)])
    moved = (ours - vector(job.params)).norm(dim=1)

    def disagreement(recipe):
        """For the weights and for the EMA, as a share of how far each has moved."""
        return (ours - train_in_torch(job, recipe, dataset.train)).norm(dim=1) / moved

    weights, ema = disagreement(recipe)
    assert weights < 1e-3 and ema < 5e-3
    if recipe is EXAGGERATED:  # each setting matters enough for this test to see it
        for change in ({"weight_decay": 0.0}, {"clip_norm": 10.0}, {"ema_decay": 0.7}):
            assert disagreement(replace(recipe, **change)).max() > 0.05
