"""The contract suite, over the table of families and over a family that is added to it."""

from dataclasses import replace

import chex
import jax.numpy as jnp
import numpy as np
import pytest

import bridge
from jaxwm.errors import InputError
from jaxwm.families.mlp.model import MlpModel
from jaxwm.models.rollout import window_noise
from jaxwm.models.unchanged import Unchanged
from jaxwm.training.families import FAMILIES
from tests import toys
from tests.families import contract, lagged


@pytest.mark.parametrize("rule", contract.SUITE)
@pytest.mark.parametrize("family", list(FAMILIES))
def test_every_family(family, rule):
    contract.check(family, rule)


@pytest.mark.parametrize("rule", contract.INTERFACE)
@pytest.mark.parametrize("model", [Unchanged((3, 1)), toys.RandomWalk(np.float32(0.1))])
def test_models_that_are_not_trained(model, rule):
    rule(model)


@pytest.mark.parametrize("rule", contract.SUITE)
def test_a_family_needs_one_line_in_the_table_and_a_torch_twin(monkeypatch, rule):
    monkeypatch.setitem(FAMILIES, "lagged", "tests.families.lagged")
    monkeypatch.setitem(bridge.torch_models.TWINS, lagged.LABEL, lagged.Twin)
    contract.check("lagged", rule)


def test_a_family_without_an_export_fails_the_suite(monkeypatch):
    monkeypatch.setitem(FAMILIES, "lagged", replace(lagged.FAMILY, exports=()))
    with pytest.raises(InputError, match="no export format"):
        for rule in contract.SUITE:
            contract.check("lagged", rule)


def test_an_mlp_of_another_depth_has_a_label_of_its_own():
    model = toys.random_mlp(hidden=(8, 9))
    contract.the_export_round_trips_and_torch_agrees(model)
    assert bridge.to_payload(model)["checkpoint_format"] == "jaxwm.mlp.export.v1"


def test_noise_belongs_to_the_window_not_to_its_place_in_a_batch():
    whole = window_noise(3, jnp.arange(6), 4, (2,))
    chex.assert_trees_all_equal(
        window_noise(3, jnp.array([5, 2]), 4, (2,)), whole[np.array([5, 2])]
    )
    assert not np.allclose(whole, window_noise(4, jnp.arange(6), 4, (2,)))


def test_an_untrained_mlp_predicts_no_change():
    mlp = toys.random_mlp()
    state, actions = toys.random_inputs(mlp)
    states = MlpModel.untrained(mlp.state_normalizer, mlp.action_normalizer).rollout(state, actions)
    np.testing.assert_allclose(states, np.repeat(state[:, None], 7, 1), atol=1e-6)
