"""Settings that cannot work are refused in one line, before any work."""

from dataclasses import replace

import pytest

import jaxwm
from jaxwm.families.diffusion.network import Architecture
from jaxwm.families.ensemble.learner import EnsembleSizes
from jaxwm.models.network import MlpSizes
from jaxwm.training.model_job import model_job
from jaxwm.training.recipes import ROLLOUT, Phase
from tests import toys


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jaxwm.recipe_for("difusion", "quick"), "unknown model 'difusion'"),
        (lambda: jaxwm.recipe_for("mlp", "quik"), "unknown recipe"),
        (lambda: Phase(1, 8, 1e-3, updates=5, validations=0), "validations as a whole number"),
        (lambda: Phase(0, 8, 1e-3, updates=5), "horizon as a whole number"),
        (lambda: Phase(1, 8, 1e-3), "either updates or epochs"),
        (lambda: Phase(1, 8, 1e-3, updates=5, epochs=1), "either updates or epochs"),
        (lambda: Phase(1, 8, float("nan"), updates=5), "learning rate"),
        (lambda: replace(ROLLOUT, phases=()), "needs a phase"),
        (lambda: replace(ROLLOUT, optimizer="adam"), "needs an optimizer"),
        (lambda: replace(ROLLOUT, ema_decay=1.0), "EMA decay"),
        (lambda: MlpSizes(()), "layers as a whole number"),
        (lambda: MlpSizes((8, 0)), "width as a whole number"),
        (lambda: EnsembleSizes(members=1), "2 to 64 members"),
        (lambda: Architecture(heads=0), "heads as a whole number"),
        (
            lambda: jaxwm.train(toys.bodies_dataset(), replace(ROLLOUT, network=Architecture())),
            "needs its sizes as MlpSizes, not Architecture",
        ),
        (lambda: jaxwm.train(toys.bodies_dataset(), history=0), "history as a whole number"),
    ],
)
def test_it_is_refused(make, message):
    with pytest.raises(jaxwm.InputError, match=message):
        make()


@pytest.mark.parametrize("kept", [0, 1])
def test_an_epoch_phase_in_the_default_recipe_works_on_small_data(dataset, kept):
    phases = (*ROLLOUT.phases[:kept], Phase(1, 100, 1e-3, epochs=2))
    job = model_job([dataset], replace(ROLLOUT, phases=phases))
    assert job.stages[-1].updates == 2 * 52 and job.updates < 1200
