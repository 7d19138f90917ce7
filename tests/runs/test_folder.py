"""Run folders, with a job that is quick to compile and whose scores are scripted."""

import json
import math
import resource
import signal
from dataclasses import dataclass
from types import SimpleNamespace

import chex
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxwm.backend.devices import whole_mesh
from jaxwm.errors import InputError
from jaxwm.files import exclusive
from jaxwm.models.base import model_family
from jaxwm.models.unchanged import Unchanged
from jaxwm.progress import Progress
from jaxwm.runs.checkpoints import list_checkpoints, save_checkpoint
from jaxwm.runs.folder import RunFolder
from jaxwm.training.batches import random_sampler
from jaxwm.training.loop import Job, Stage

SCORES = {5: math.nan, 10: 1.0, 15: 3.0, 20: math.inf, 30: 2.0}


@model_family
@dataclass(frozen=True, eq=False)
class Weights(Unchanged):
    values: np.ndarray


def loss(params, data, draws):
    return jnp.square(params[0] - data[draws.starts])


def train(path, *, stop_at=None, press_at=None, settings=None, data=None):
    """Train until the validation at `stop_at`, which is logged but not yet checkpointed."""
    steps = []

    def sample(model):  # depends on the model, as the hard-window sampler does
        return random_sampler(np.arange(9), 4, (int(model.values[0] * 1e6),))

    def validated(record):
        if record["step"] == stop_at:
            raise KeyboardInterrupt

    def export(model, file):
        file.write_text(json.dumps([model.metadata["step"], model.values.tolist()]))

    progress = Progress()

    def advance(activity, done, total):
        steps.append(done)
        if done == press_at:
            signal.raise_signal(signal.SIGINT)

    progress.advance = advance
    progress.validated = validated
    job = Job(
        params=np.zeros(1, np.float32),
        data=np.arange(9, dtype=np.float32) if data is None else data,
        stages=tuple(Stage(n, sample, loss, 2, v) for n, v in ((5, 1), (15, 3), (10, 1))),
        optimizer=optax.adam(0.1),
        ema_decay=0.5,
        to_model=lambda ema: Weights((1, 1), np.asarray(ema)),
        validate=lambda model: {"score": SCORES[steps[-1]]},
        select_by="score",
        mesh=whole_mesh(),
    )
    return RunFolder(path).train(job, settings or {"recipe": {"rate": 1}}, {}, export, progress)


def contents(path):
    lines = map(json.loads, (path / "metrics.jsonl").read_text().splitlines())
    exports = [(path / f"world_model_{which}.pt").read_text() for which in ("best", "final")]
    return [line | {"seconds": None} for line in lines], exports


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    path = tmp_path_factory.mktemp("unbroken")
    return path, train(path)


@pytest.fixture
def interrupted(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, stop_at=20)
    return tmp_path


def damage(checkpoint):
    file = max((f for f in checkpoint.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def test_a_run_logs_every_step_keeps_two_checkpoints_and_picks_a_finite_best(unbroken):
    lines, exports = contents(unbroken[0])
    assert [line["step"] for line in lines if line["kind"] == "train"] == list(range(1, 31))
    assert [line["score"] for line in lines if "score" in line] == [None, 1, 3, None, 2]
    assert [json.loads(text)[0] for text in exports] == [10, 30]
    assert sorted(int(path.name[5:]) for path in (unbroken[0] / "checkpoints").iterdir()) == [
        20,
        30,
    ]


@pytest.mark.parametrize("damaged", [False, True])
def test_resuming_gives_the_same_weights_log_and_best(unbroken, interrupted, damaged):
    if damaged:
        damage(interrupted / "checkpoints" / "step_000000015")
    chex.assert_trees_all_equal(train(interrupted).state, unbroken[1].state)
    assert contents(interrupted) == contents(unbroken[0])


def test_a_finished_run_is_left_as_it_is(unbroken):
    before = contents(unbroken[0])
    train(unbroken[0], stop_at=30)
    assert contents(unbroken[0]) == before


def test_with_no_intact_checkpoint_the_exports_are_kept(interrupted):
    for checkpoint in (interrupted / "checkpoints").iterdir():
        damage(checkpoint)
    best = (interrupted / "world_model_best.pt").read_text()
    with pytest.raises(InputError, match="no intact checkpoint"):
        train(interrupted)
    assert (interrupted / "world_model_best.pt").read_text() == best


def test_other_settings_other_programs_and_other_processes_are_refused(unbroken, tmp_path):
    with pytest.raises(InputError, match=r"recipe\.rate is 1 there and 2 here"):
        train(unbroken[0], settings={"recipe": {"rate": 2}})
    (tmp_path / "world_model_best.pt").write_text("someone's work")
    with pytest.raises(InputError, match="another program"):
        train(tmp_path)
    with exclusive(tmp_path / ".lock", tmp_path), pytest.raises(InputError, match="in use"):
        train(tmp_path)


def test_a_newer_folder_is_refused(tmp_path):
    (tmp_path / "settings.json").write_text('{"version": 3}')
    with pytest.raises(InputError, match="newer jaxwm"):
        train(tmp_path)


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    with pytest.raises(InputError, match="not finite at update 1;"):
        train(tmp_path, data=np.full(9, np.inf, np.float32))


def test_ctrl_c_saves_between_validations(unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxwm.training.loop.UPDATES_PER_CALL", 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, press_at=24)
    assert RunFolder(tmp_path).newest_checkpoint()[1]["step"] == 24
    chex.assert_trees_all_equal(train(tmp_path).state, unbroken[1].state)
    assert contents(tmp_path) == contents(unbroken[0])


def test_a_failed_write_is_named_and_loses_nothing(unbroken, interrupted):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    room = (interrupted / "metrics.jsonl").stat().st_size - 100  # the log will end in mid-line
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
    try:
        with pytest.raises(InputError, match=r"cannot write to .*: File too large"):
            train(interrupted)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    chex.assert_trees_all_equal(train(interrupted).state, unbroken[1].state)
    assert contents(interrupted) == contents(unbroken[0])


def test_a_full_disk_is_named_before_a_checkpoint_is_begun(unbroken, interrupted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1000))
        with pytest.raises(InputError, match="No space left on device"):
            train(interrupted)
    chex.assert_trees_all_equal(train(interrupted).state, unbroken[1].state)
    assert contents(interrupted) == contents(unbroken[0])


def test_a_write_that_fails_inside_orbax_names_its_cause(tmp_path):
    usual, noise = resource.getrlimit(resource.RLIMIT_FSIZE), np.random.default_rng(0).random(2**18)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, usual[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            save_checkpoint(tmp_path, 1, {"weights": noise}, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not list_checkpoints(tmp_path)


def test_one_bad_batch_is_left_out_and_logged(tmp_path):
    data = np.append(np.arange(8), np.inf).astype(np.float32)
    weights = train(tmp_path, data=data).state.params
    losses = [line["loss"] for line in contents(tmp_path)[0] if line["kind"] == "train"]
    assert 0 < losses.count(None) < 30 and 0.5 < weights[0] < 8
