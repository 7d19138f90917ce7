"""Other device counts and several processes, each in a program of its own."""

import json
import os
import shutil
import socket
import subprocess
import sys

import chex
import numpy as np
import pytest

import bridge
from tests import toys

# The `train` command with a short float32 AdamW recipe. A batch of 7 divides among no two devices.
PROGRAM = """
import sys
from experiments import train
from jaxwm.models.network import MlpSizes
from jaxwm.progress import Progress
from jaxwm.training.recipes import RECIPES, Phase, Recipe

phases = (Phase(3, 7, 1e-3, updates=20, validations=2),)
RECIPES["quick"] = Recipe("short", phases, "adamw", products="float32", network=MlpSizes((8, 8, 8)))
if "STOP" in sys.argv:
    import experiments.reports.terminal
    sys.argv.remove("STOP")
    stop = lambda self, activity, done, total: done < total or sys.exit()
    experiments.reports.terminal.Terminal.advance = stop
train.main(["--data", "../data.npz", "--model", "mlp", "--recipe", "quick", *sys.argv[1:]])
"""


def launch(folder, devices, *options):
    folder.mkdir(exist_ok=True)
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(toys.ROOT)}
    command = [sys.executable, "-c", PROGRAM, "--out", "run", *options]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return outputs


def launch_pair(folder, other_folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    cluster = "--cluster.coordinator", address, "--cluster.processes", "2", "--cluster.index"
    return launch(folder, 1, *cluster, "0"), launch(other_folder, 1, *cluster, "1")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("scaling")
    toys.save_npz(root / "data.npz", toys.pendulum(10, rows=20))
    finish(launch(root / "one", 1), launch(root / "four", 4, "STOP"))
    return root


def outcome(folder):
    lines = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    norms = [line["gradient_norm"] for line in lines if line["kind"] == "train"]
    return np.array(norms), bridge.load(folder / "run/world_model_final.pt").params


def test_two_processes_match_one_device_and_only_one_writes(root):
    first, second = finish(*launch_pair(root / "pair", root / "other"))
    chex.assert_trees_all_close(outcome(root / "pair"), outcome(root / "one"), rtol=1e-4, atol=1e-6)
    assert "Best model" in first and "update" not in second and not list((root / "other").iterdir())
    pair, one = (json.loads((root / x / "run/report.json").read_text()) for x in ("pair", "one"))
    assert pair["models"][0]["rollout"]["mean"] == pytest.approx(
        one["models"][0]["rollout"]["mean"], 1e-4
    )


def test_four_devices_match_one_and_their_run_resumes_on_two_processes(root):
    shutil.copytree(root / "four", root / "moved")
    assert "Resuming at update 10 of 20" in finish(*launch_pair(root / "moved", root / "other"))[0]
    chex.assert_trees_all_close(
        outcome(root / "moved"), outcome(root / "one"), rtol=1e-4, atol=1e-6
    )
