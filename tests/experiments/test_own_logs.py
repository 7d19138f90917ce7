"""`evaluate` and `predict` on tables, as a user calls them."""

import base64
import csv
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.signal import lfilter

import bridge
import jaxwm
from experiments import evaluate, predict
from jaxwm.assessing import unseen_rows
from tests.evaluation import rigs

pytestmark = pytest.mark.usefixtures("unoptimised")

NAME = "=<b>$x_{$\x1b[2J 位置 [mm]"


def write_log(path, seed, rows=600):
    """A lag, read with a little noise, which is the only column to predict."""
    generator = np.random.default_rng(seed)
    pushes = generator.uniform(-1, 1, rows)
    position = lfilter([0, 1], [1, -0.9], pushes) + generator.normal(0, 0.01, rows)
    columns = {"time [s]": np.arange(rows) / 50, NAME: position, "push": pushes}
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return position


def saved(dataset, path):
    model = rigs.least_squares_mlp(dataset)
    model.metadata["metrics"] = {"choice": ["Nothing else was <i>tried</i>."]}
    bridge.save(model, path)
    return path


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """One recording, which is split in time, and the model of it."""
    folder = tmp_path_factory.mktemp("lab")
    write_log(folder / "log.csv", 0)
    dataset = jaxwm.load_files(folder / "log.csv", states=[NAME], actions=["push"])
    return saved(dataset, folder / "model.pt"), folder / "log.csv", dataset


def call(command, *options):
    command.main([str(option) for option in options])


def scored(*options):
    call(evaluate, *options, "--horizon", 20)
    return json.loads(Path("runs/evaluate/report.json").read_text())


def test_other_logs_are_scored_whole_and_names_stay_text(lab, capsys):
    write_log(Path("other/new.csv"), 1)
    report = scored(lab[0], "--data", "other")
    data, [column] = report["data"], report["columns"]
    assert data["transitions"] == 600 - data["context"] and data["intervals_from"]
    assert (column["name"], column["unit"], report["linear"]) == (NAME, "mm", None)
    assert jaxwm.schema_of(bridge.load(lab[0])).names.states == (NAME,)
    page, printed = Path("runs/evaluate/report.html").read_text(), capsys.readouterr().out
    assert "well, for all 20 steps (0.4 s)" in printed and "\x1b" not in printed + page
    assert "<b>" not in page and "&lt;i&gt;tried" in page
    assert not re.search("upright|cube|published", printed + re.sub('base64,[^"]*', "", page))
    plot = ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]*)', page)[1]))
    assert "$x_{$" in "".join(plot.itertext()) and "measured" in "".join(plot.itertext())


def test_rows_that_were_trained_on_are_left_out(lab):
    model, log, dataset = bridge.load(lab[0]), *lab[1:]
    write_log(Path("new.csv"), 1, rows=300)
    held_out, added = (
        unseen_rows([model], files).episodes for files in (log, [log, Path("new.csv")])
    )
    assert held_out.digest == dataset.val.digest and len(added.states) == 300


def test_predict_writes_a_table_and_replaces_only_its_own(lab, capsys):
    truth = write_log(Path("other/new.csv"), 1)
    for _ in range(2):
        call(predict, lab[0], "--data", "other/new.csv", "--history", 10, "--out", "out.csv")
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["time [s]", f"'{NAME}", "steps_ahead"]
    times, position, _ = np.array(rows, float).T
    assert times.tolist() == (np.arange(10, 600) / 50).tolist()
    assert np.abs(position - truth[10:]).max() < 0.05 * truth.std()
    assert "Predicted 590 rows in 1 episode" in capsys.readouterr().out

    Path("mine.csv").write_text("a,b\n1,2\n")
    Path("report.html").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}
    for command, data, out, message in (
        (predict, "other/new.csv", "other/../other/new.csv", "names the log"),
        (predict, "other", "other/predicted.csv", "would pass for a log"),
        (predict, "other", "mine.csv", "did not write it"),
        (predict, "mine.csv", "new.csv", "has no column"),
        (evaluate, "other", ".", "did not write it"),
    ):
        with pytest.raises(SystemExit, match=f"^error: .*{message}[^\n]*$"):
            call(command, lab[0], "--data", data, "--out", out)
    assert before == {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}


def test_a_log_with_no_actions_and_a_baseline_fitted_to_its_training_rows(monkeypatch):
    def fit_linear(dataset, history):
        assert (len(dataset.train.states), history) == (809, 1)
        return rigs.least_squares_mlp(dataset)

    monkeypatch.setattr("jaxwm.assessing.fit_linear", fit_linear)
    waves = np.sin(0.2 * np.arange(900)[:, None] + [0, 1])
    np.savetxt("waves.csv", waves, delimiter=",", header="a,b", comments="")
    saved(jaxwm.load_files("waves.csv", states=["a", "b"], actions=["none"]), "waves.pt")
    report = scored("--data", "waves.csv", "waves.pt")
    assert report["data"]["actions"] == [] and report["data"]["name"] == "waves (held-out part)"
    assert report["linear"]["context"] == 1 and report["linear"]["rollout"]["mean"] < 1e-4
    assert report["models"][0]["verdict"][0].startswith("The model predicts both moving columns")
    call(predict, "waves.pt", "--data", "waves.csv", "--restart-every", 50)
    written = np.loadtxt("runs/predict/waves.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(written[:, 1:3], waves[written[:, 0].astype(int) - 2], atol=0.01)
