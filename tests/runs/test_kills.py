"""SIGKILL at random moments of the real command. JAXWM_TEST_KILLS=20 makes it thorough."""

import json
import os
import random
import subprocess
import sys
import time

import chex

import bridge
from tests import toys

KILLS = int(os.environ.get("JAXWM_TEST_KILLS", "2"))
PROGRAM = f"""
import sys
from experiments import train
from jaxwm.models.network import MlpSizes
from jaxwm.training.recipes import RECIPES, Phase, Recipe

stage = dict(updates={300 * KILLS}, validations={KILLS})
phases = Phase(1, 8, 1e-3, **stage), Phase(1, 8, 1e-3, hard_share=0.5, **stage)
RECIPES["quick"] = Recipe("short", phases, network=MlpSizes((8, 8, 8)))
train.main(["--data", "data.npz", "--model", "mlp", "--recipe", "quick", "--out", sys.argv[1]])
"""


def start(name):
    cache = {"JAX_ENABLE_COMPILATION_CACHE": "true", "PYTHONPATH": str(toys.ROOT)}
    command = [sys.executable, "-c", PROGRAM, name]
    return subprocess.Popen(command, env=os.environ | cache, stdout=subprocess.DEVNULL)


def outcome(folder):
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    models = [bridge.load(folder / f"world_model_{which}.pt") for which in ("best", "final")]
    return [line | {"seconds": None} for line in lines], models


def test_a_killed_run_ends_with_the_same_weights_and_log(tmp_path):
    toys.save_npz("data.npz", toys.pendulum(10, rows=20))
    assert start("whole").wait(600) == 0
    folder, generator, during_saves = tmp_path / "killed", random.Random(0), 0

    def unfinished_saves():
        checkpoints = sorted(folder.glob("checkpoints/*"))[-1:]
        return [path for path in checkpoints if not (path / "digest").exists()]

    for kill in range(KILLS):
        began, process = time.time(), start("killed")
        log = folder / "metrics.jsonl"
        while process.poll() is None and not (
            log.exists() and log.stat().st_mtime > began and log.stat().st_size
        ):
            time.sleep(0.005)
        if kill % 2:
            time.sleep(generator.uniform(0, 0.6))
        else:  # wait for a save to begin
            earlier = unfinished_saves()
            while process.poll() is None and unfinished_saves() in ([], earlier):
                time.sleep(0.001)
        assert process.poll() is None
        process.kill()
        process.wait()
        during_saves += bool(unfinished_saves())

    assert during_saves and start("killed").wait(600) == 0
    (lines, models), (whole_lines, whole_models) = outcome(folder), outcome(tmp_path / "whole")
    assert lines == whole_lines
    chex.assert_trees_all_equal(models, whole_models)
