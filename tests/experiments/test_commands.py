"""The commands, called as users call them, on a toy file."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import chex
import numpy as np
import pytest

import bridge
from experiments import evaluate, export, train
from jaxwm import Ensemble
from jaxwm.data.trajectories import Trajectories
from jaxwm.evaluation.report import report_on
from jaxwm.evaluation.scored import EvaluationData
from jaxwm.loading import load_files
from jaxwm.training.recipes import RECIPES
from tests import toys

pytestmark = pytest.mark.usefixtures("unoptimised")


def call(command, *options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(RECIPES, "quick", toys.TINY)
        command.main([str(option) for option in options])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    data = toys.save_npz(folder / "logs.npz", toys.pendulum(20))
    call(train, "--data", data, "--model", "mlp", "--recipe", "quick", "--out", folder / "run")
    return data, folder / "run"


def report_in(folder):
    return json.loads((folder / "report.json").read_text(), parse_constant=pytest.fail)


def test_what_was_validated_is_the_model_as_exported(files, tmp_path):
    data, run = files
    call(evaluate, run, "--data", data, "--out", tmp_path)
    assert report_in(tmp_path)["columns"][0]["movement"] == report_in(run)["columns"][0]["movement"]
    assert report_in(tmp_path)["linear"]["rollout"] == report_in(run)["linear"]["rollout"]
    model = bridge.load(run / "world_model_best.pt")
    [scored, _] = report_on({"m": model}, EvaluationData.validation_of(load_files(data)))["models"]
    recorded = model.metadata
    assert scored["rollout"]["mean"] == pytest.approx(recorded["metrics"]["rollout_nmse"], 1e-9)
    assert scored["one_step"]["mean"] == pytest.approx(recorded["metrics"]["one_step_nmse"], 1e-9)
    assert recorded["trajectory_metadata"]["source"] == report_in(run)["data"]["source"] == "user"
    for folder in (run, tmp_path):
        assert "at each validation" in (folder / "report.html").read_text()


@pytest.mark.parametrize(("weights", "name"), [("best", "best"), ("latest", "final")])
def test_export_rebuilds_the_model_from_the_checkpoint(files, tmp_path, weights, name):
    call(export, files[1], "--weights", weights, "--out", tmp_path / "copy.pt")
    copy, original = map(bridge.load, (tmp_path / "copy.pt", files[1] / f"world_model_{name}.pt"))
    chex.assert_trees_all_equal(copy, original)
    assert copy.metadata == original.metadata


def test_the_same_command_resumes_and_other_settings_or_data_are_refused(files, capsys, tmp_path):
    data, run = files
    options = ("--recipe", "quick", "--out", run)
    call(train, "--data", data, *options)
    assert "Resuming at update 12 of 12" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="optimizer is 'soap' there and 'adamw' here"):
        call(train, "--data", data, "--optimizer", "adamw", *options)
    changed = toys.save_npz(tmp_path / "logs.npz", toys.pendulum(20, seed=5))
    with pytest.raises(SystemExit, match=r"data\.0\.train\.digest"):
        call(train, "--data", changed, *options)


def test_a_run_keeps_its_data_source_when_the_other_becomes_available(files, monkeypatch, tmp_path):
    asked = []

    def load_task(task, source, **_):
        asked.append(source)
        return replace(load_files(files[0]), source="simulated")

    monkeypatch.setattr("jaxwm.loading.load_task", load_task)
    for _ in range(2):
        call(
            train,
            "--task",
            "cube-single",
            "--recipe",
            "quick",
            "--init",
            files[1] / "world_model_best.pt",
        )
    assert asked == ["auto", "simulated"]
    [best] = tmp_path.glob("runs/*/world_model_best.pt")
    assert bridge.load(best).metadata["trajectory_metadata"]["fine_tuned_from"]["name"] == "logs"


def test_a_report_warns_survives_divergence_and_keeps_names_as_text(files, tmp_path, capsys):
    data, run = files
    name = "<script>[red]$x_{$.pt"
    shutil.copy(run / "world_model_best.pt", name)
    bridge.save(toys.random_mlp(gain=1e3), "wild.pt")
    call(evaluate, name, "wild.pt", "--val-data", data)
    page = (tmp_path / "runs/evaluate/report.html").read_text()
    printed = capsys.readouterr().out
    assert "<script>" not in page and "&lt;script&gt;" in page and name in printed
    for text in (page, printed):
        assert "was trained on 18 of these 20 episodes" in text
        assert "Do not use this model" in text and re.search(
            r"(\d+) of its \1 predictions div", text
        )
    assert "The ranges are those of the evaluated data" in page
    assert re.search(r"wild.pt +not finite +not finite +\d+ \(100.00%\)", printed)


def test_a_tasks_file_gets_the_studys_figures_even_if_only_the_model_names_the_task(tmp_path):
    rows = np.random.default_rng(0).normal(0, 0.1, (12, 33)).astype(np.float32)
    toys.save_npz("mine.npz", Trajectories(rows[:, :28], rows[:, 28:], np.array([0, 12])))
    call(evaluate, bridge.pretrained("cube-single-mlp"), "--val-data", "mine.npz", "--out", "here")
    report = report_in(tmp_path / "here")
    assert set(report) == {"version", "data", "models", "comparisons", "validations"}
    assert report["data"]["upright_windows"] == 1
    assert "Normaliser: the evaluated data" in (tmp_path / "here/report.html").read_text()


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (train, [], "give --task"),
        (train, ["--task", "cube-nine"], "unknown task"),
        (train, ["--data", "absent.npz"], "cannot read absent.npz"),
        (train, ["--task", "cube-single", "--source", "official"], "JAXWM_OFFLINE"),
        (evaluate, ["absent.pt"], "cannot read absent.pt"),
        (evaluate, ["\x1b[2J\n.pt"], r"cannot read \\x1b\[2J\\n.pt"),
        (export, ["."], "not a run folder"),
        (export, [".", "--out", "data.npz"], "must name a .pt file"),
    ],
)
def test_mistakes_end_in_one_line(command, options, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}[^\n]*$"):
        call(command, *options)


def test_help_loads_neither_jax_nor_torch():
    script = """
import sys
from experiments.__main__ import COMMANDS, main
for name in COMMANDS:
    sys.argv = ["jaxwm", name, "--help"]
    try:
        main()
    except SystemExit as stop:
        assert not stop.code
assert not {"jax", "torch"} & set(sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=toys.ROOT, text=True)
    assert "jaxwm train" in output and "--recipe" in output


def test_an_ensemble_exports_its_members_and_reports_its_disagreement(files, tmp_path):
    options = "--model", "ensemble", "--members", 2, "--optimizer", "adamw", "--recipe", "quick"
    call(train, "--data", files[0], *options, "--out", tmp_path)
    members = [bridge.load(tmp_path / f"world_model_member_{index}.pt") for index in range(2)]
    assert members[0].params["layer3"]["bias"][0] != members[1].params["layer3"]["bias"][0]
    call(export, tmp_path, "--out", tmp_path / "copy.pt")
    chex.assert_trees_all_equal(bridge.load(tmp_path / "copy.pt"), Ensemble.of(members))
    fifths = report_in(tmp_path)["models"][0]["uncertainty"]["by_fifth"]
    assert 0 < fifths[0]["uncertainty"] < fifths[4]["uncertainty"]


def test_evaluate_compares_denoising_passes_with_any_other_model(files, tmp_path):
    bridge.save(toys.random_diffusion(), "df.pt")
    call(evaluate, "df.pt", files[1], "--data", files[0], "--passes", 1, 3, "--out", tmp_path)
    one, three, mlp, _ = report_in(tmp_path)["models"]
    assert (one["name"], mlp["name"]) == ("df.pt, passes 1", str(files[1]))
    assert one["one_step"]["mean"] != three["one_step"]["mean"]
