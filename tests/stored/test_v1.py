"""What release 0.1.0 stored opens whole, predicts as it did, and resumes. See write_v1.py."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import chex
import numpy as np
import pytest
import torch

import bridge
import jaxwm
from experiments import export, train
from jaxwm.cart.lab import Lab
from jaxwm.models.network import MlpSizes
from jaxwm.training.recipes import Phase, Recipe

FAMILIES = ("mlp", "ensemble", "diffusion", "objects")
RECIPE = Recipe(
    "stored",
    (Phase(1, 16, 3e-3, updates=10), Phase(4, 8, 1e-3, updates=12, hard_share=0.5, validations=2)),
    ema_decay=0.5,
    products="float32",
    network=MlpSizes((8, 8, 8)),
)


@pytest.fixture(autouse=True)
def stored(private_folders):
    zipfile.ZipFile(Path(__file__).with_name("v1.zip")).extractall()
    return dict(np.load("expected.npz"))


def log_of(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_predicts_as_it_did_and_is_written_back_whole(stored, family):
    inputs, file = [stored[key] for key in ("states", "actions", "noise")], f"{family}.pt"
    for model in (bridge.load(file), bridge.load_torch(file).requires_grad_(False)):
        np.testing.assert_allclose(model.rollout(*inputs), stored[family], atol=1e-5)
    before, after = torch.load(file, weights_only=True), bridge.to_payload(bridge.load(file))
    torch.testing.assert_close(after.pop("model"), before.pop("model"), rtol=0, atol=0)
    assert before.pop("model_config").keys() <= after.pop("model_config").keys()
    assert after == before


def test_a_proposal_acts_as_it_did(stored):
    actions = bridge.load_proposal("proposal.pt").actions(
        stored["states"][:, 0, :3], stored["noise"][:, 0, :4]
    )
    np.testing.assert_allclose(actions, stored["proposal"], atol=1e-5)


def test_a_finished_run_exports_its_best_model():
    export.main(["finished", "--out", "again.pt"])
    chex.assert_trees_all_equal(bridge.load("again.pt"), bridge.load("mlp.pt"))


def test_an_unfinished_run_resumes_and_ends_as_the_finished_one_did():
    before, dataset = log_of("unfinished-mlp"), jaxwm.load_files("log.npz")
    model = jaxwm.train(dataset, RECIPE, model="mlp", out="unfinished-mlp", export=bridge.save)
    chex.assert_trees_all_close(model, bridge.load("mlp.pt"), atol=1e-4)
    after = log_of("unfinished-mlp")
    assert after[:18] == before[:18]  # up to the checkpoint, with the clock's readings
    losses = [[line.get("loss", 0) for line in log] for log in (after, log_of("finished"))]
    np.testing.assert_allclose(*losses, rtol=1e-3)


def test_a_model_scores_as_its_report_says():
    old = json.loads(Path("report.json").read_text())["models"][0]
    truth = np.load("log.npz")
    states, actions = truth["observations"][-12:], truth["actions"][-12:]
    model = bridge.load("mlp.pt")
    errors = (model.rollout(states[:-1], actions[:-1, None])[:, 0] - states[1:]) ** 2
    scale = model.state_normalizer.scale
    assert np.mean(errors / scale**2) == pytest.approx(old["one_step"]["mean"], rel=1e-4)


def test_a_simulated_dataset_is_known_for_what_it_is():
    dataset, arrays = jaxwm.load_files("simulated.npz", "simulated.npz"), np.load("simulated.npz")
    assert (dataset.name, dataset.source, dataset.val.episodes) == ("cube-single", "simulated", 1)
    np.testing.assert_array_equal(dataset.val.states, arrays["observations"])


def test_a_lab_project_keeps_its_exposure_and_its_conclusion():
    project = Lab("lab.json").project
    assert [result.group for result in project.results] == ["development", "reserved"]
    assert project.first_reserved and project.conclusion == "Feedback is enough here."


def test_a_run_whose_sizes_were_no_part_of_its_recipe_resumes():
    stored = bridge.load("diffusion.pt")
    schema = stored.environments.schemas[0]
    dataset = jaxwm.load_arrays(dict(np.load("log.npz")), name="log", schema=schema)
    recipe, out = replace(RECIPE, network=stored.architecture), "unfinished-diffusion"
    with pytest.raises(jaxwm.InputError, match=r"network\.width is 8 there and 128 here"):
        jaxwm.train(dataset, replace(recipe, network=None), model="diffusion", out=out)
    model = jaxwm.train(dataset, recipe, model="diffusion", out=out)
    chex.assert_trees_all_close(model, stored, atol=1e-3)


def test_the_command_that_began_a_run_still_finds_its_folder():
    options = train.Options(data=(Path("log.npz"),))
    assert train._model_and_folder(options, None) == ("auto", Path("runs/log-auto-rollout-seed0"))
    Path("runs").mkdir()
    former = Path("unfinished-mlp").rename("runs/log-mlp-rollout-seed0")
    assert train._model_and_folder(options, None) == ("mlp", former)
