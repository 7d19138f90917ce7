from dataclasses import replace

import numpy as np
import pytest

from jaxwm.data.canonical import Environments
from jaxwm.data.conditioning import fit_conditioning
from jaxwm.data.dataset import Dataset
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.errors import InputError
from jaxwm.families.mlp.folding import fold
from jaxwm.families.mlp.model import advance
from jaxwm.ogbench.cube.layout import cube_schema
from jaxwm.ogbench.tasks import TASKS
from jaxwm.runs.train import train
from jaxwm.training.model_job import model_job
from jaxwm.training.recipes import REFERENCE
from jaxwm.training.relabelling import relabel, relabellings
from tests import toys


def test_a_toy_system_is_learned(trained):
    figures = trained.metadata["metrics"]
    assert figures["rollout_nmse"] < figures["unchanged_rollout_nmse"] / 100
    assert figures["one_step_nmse"] < figures["unchanged_one_step_nmse"] / 100


def test_folding_equals_a_network_fed_standardised_inputs_and_offsets(dataset):
    raw, actions = dataset.train.states, dataset.train.actions
    normalizer = Normalizer.fit(raw)
    states = normalizer.normalize(raw)
    rows, steps = np.hstack([states, actions]), np.diff(states, axis=0)
    wide = toys.random_mlp(3, 2, gain=1.0).params

    features = np.hstack([(rows - rows.mean(0)) / rows.std(0), (raw[:, 2:] - raw[:, :1]) / 0.5])
    output = advance(wide, features[:, :3], features[:, 3:]) - features[:, :3]
    folded = fold(wide, fit_conditioning(rows, steps, toys.SCHEMA, normalizer))
    expected = states + output * np.sqrt(np.mean(steps**2, axis=0))
    np.testing.assert_allclose(advance(folded, states, actions), expected, atol=1e-5)


@pytest.mark.parametrize("recipe", [toys.TINY, REFERENCE], ids=["conditioned", "plain"])
def test_fine_tuning_starts_from_the_exports_predictions(dataset, recipe):
    init = toys.random_mlp()  # its normalisers are not this dataset's
    job = model_job([dataset], recipe, init=init)
    inputs = toys.random_inputs(init)
    np.testing.assert_allclose(
        job.to_model(job.params).rollout(*inputs), init.rollout(*inputs), atol=1e-5
    )
    with pytest.raises(InputError, match="fine-tune has states of 4"):
        model_job([dataset], recipe, init=toys.random_mlp(4))


def test_relabelling_swaps_the_cubes_raw_columns():
    raw = np.random.default_rng(0).normal(np.arange(42), np.arange(1, 43), (5, 42))
    normalizer = Normalizer.fit(raw)
    table = relabellings(Environments(("two",), (cube_schema(TASKS["cube-double"]),)), normalizer)
    windows = np.float32([normalizer.normalize(raw)] * 2)
    same, swapped = normalizer.denormalize(
        relabel(windows, np.array([6, 7]), np.array([0, 0]), table)
    )
    np.testing.assert_allclose(same, raw, atol=1e-4)
    np.testing.assert_allclose(swapped, raw[:, np.r_[:19, 28:37, 19:28, 37:42]], atol=1e-4)


def test_fine_tuning_never_returns_a_model_worse_than_its_start(dataset, trained):
    harmful = replace(toys.TINY, phases=(replace(toys.TINY.phases[0], learning_rate=1.0),))
    figures = train(dataset, harmful, init=trained).metadata
    assert figures["step"] == 0
    assert figures["metrics"]["rollout_nmse"] == pytest.approx(
        trained.metadata["metrics"]["rollout_nmse"], 0.01
    )


def test_constant_columns_and_short_episodes_train():
    def awkward(data):
        jitter = 1e-7 * np.random.default_rng(0).normal(size=len(data.states))
        extra = np.float32([np.full_like(jitter, 7.0), jitter]).T
        return replace(
            data, states=np.hstack([data.states, extra]), actions=np.hstack([data.actions, extra])
        )

    parts = (awkward(toys.pendulum(count, rows=20, seed=count)) for count in (100, 5))
    recipe = replace(toys.LEARNING, phases=toys.LEARNING.phases[:1])
    figures = train(Dataset("", "user", Schema.plain(5, 3), *parts), recipe).metadata["metrics"]
    assert figures["horizon"] == 19
    assert figures["rollout_nmse"] < figures["unchanged_rollout_nmse"] / 20
