import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import tyro

from experiments import inspect, train
from jaxwm.loading import load_files
from tests import toys
from tests.data.systems import rows_of, save_csv, table

NAME = "-<script>$x_$ `ls`\x1b[2J"


def test_it_says_what_is_where_and_its_command_reads_the_same(capsys):
    for seed in range(2):
        run = rows_of(table(300, seed), np.arange(301) != 100)
        run["pos"][40] += 9999 * seed
        extra = {
            NAME: run.pop("vel"),
            "cmd": run.pop("force"),
            "n": np.arange(300),
            "rig": ["B"] * 300,
        }
        save_csv(f"my logs/run{seed}.csv", run | extra)
    inspect.main(["my logs", "--out", "out"])
    printed, page = capsys.readouterr().out, Path("out/report.html").read_text()
    report = json.loads(Path("out/report.json").read_text())
    assert (report["files"], report["rows"], report["filled_rows"], report["time_step"]) == (
        2,
        602,
        3,
        0.02,
    )
    assert [(c["name"], c["role"], c["kind"]) for c in report["columns"]][2:] == [
        ("n", "state", "a counter"),
        ("cmd", "action", "new in every row"),
    ]
    assert "my logs/run1.csv, row 42, column pos" in printed and "data:image/svg" in page
    assert "\x1b" not in printed + page and "<script>" not in page and "&lt;script&gt;" in page

    options = tyro.cli(train.Options, args=shlex.split(report["command"])[2:])
    names = load_files(options.data, **options.columns()).schema.names
    assert (names.states, names.actions) == (("pos", NAME), ("cmd",))


def test_it_needs_no_jax():
    toys.save_npz("log.npz", toys.pendulum(3))
    code = "import sys; from experiments.inspect import main; main(['log.npz'])"
    code += "; assert 'jax' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={"PYTHONPATH": str(toys.ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "Nothing is suspect" in done.stdout, done.stderr
