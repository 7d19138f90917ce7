"""Wrote the files in v1.zip, in a checkout of release 0.1.0 (commit df4f9fa). It runs only there.

PYTHONPATH=. JAX_NUM_CPU_DEVICES=2 python write_v1.py FOLDER
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from jaxwm.cube.collect import collect
from jaxwm.cube.tasks import TASKS
from jaxwm.models.mlp import init_params

import bridge
import jaxwm
from jaxwm.cart.lab import Lab
from jaxwm.files import to_json
from jaxwm.planning.proposal import Proposal
from jaxwm.progress import Progress
from jaxwm.training import diffusion, objects
from jaxwm.training.recipes import Phase, Recipe

RECIPE = Recipe(
    "stored",
    (Phase(1, 16, 3e-3, updates=10), Phase(4, 8, 1e-3, updates=12, hard_share=0.5, validations=2)),
    ema_decay=0.5,
    products="float32",
    hidden=(8, 8, 8),
    members=2,
)
SCHEMA = jaxwm.Schema(
    tuple(jaxwm.Field(name, 3, "position") for name in ("tool", "body")),
    action_size=2,
    offsets=(jaxwm.Offset("body", "tool", 0.5),),
    interchangeable=(("body",),),
)


class StopAt(Progress):
    def validated(self, record):
        if record["step"] == 22:  # logged, but not yet saved: the last checkpoint is update 16
            raise KeyboardInterrupt


def write_log(path):
    """Episodes of unequal length, and a column whose range is under the normaliser's floor."""
    generator, rows = np.random.default_rng(0), []
    mixing = generator.normal(size=(2, 6)) * [1, 1, 1, 1, 1, 1e-3]
    for length in (*[30] * 10, 12):
        state = np.zeros(6)
        for step in range(length):
            action = generator.uniform(-1, 1, 2)
            rows.append((state, action, step == length - 1))
            state = 0.9 * state + 0.1 * np.tanh(action) @ mixing
    np.savez(path, **dict(zip(("observations", "actions", "terminals"), zip(*rows), strict=True)))  # noqa: B905


def main(out):
    write_log(out / "log.npz")
    plain, named = jaxwm.load_files(out / "log.npz"), dict(np.load(out / "log.npz"))
    named = jaxwm.load_arrays(named, name="log", schema=SCHEMA)
    shape = diffusion.Architecture(8, 1, 8, 2, 4, 3, 8)
    widths = objects.Widths(6, 6, 4)
    diffusion.Architecture, objects.Widths = lambda: shape, lambda: widths
    default = objects.ObjectModel
    objects.ObjectModel = lambda *fields: default(*fields, widths=widths)

    generator = np.random.default_rng(1)
    inputs = {
        "states": np.float32(generator.normal(0, 0.2, (3, 2, 6))),
        "actions": np.float32(generator.uniform(-1, 1, (3, 6, 2))),
        "noise": np.float32(generator.normal(size=(3, 5, 6))),
    }
    expected = {}
    for family in ("mlp", "ensemble", "diffusion", "objects"):
        folder = out / "finished" if family == "mlp" else None
        data = plain if family == "mlp" else named
        model = jaxwm.train(data, RECIPE, model=family, out=folder, export=bridge.save)
        bridge.save(model, out / f"{family}.pt")
        expected[family] = model.rollout(*inputs.values())
        if family == "mlp":
            (out / "report.json").write_text(to_json(jaxwm.evaluate(model, plain, horizon=5)))
        if family in ("mlp", "diffusion"):
            stopped = out / f"unfinished-{family}"
            try:
                jaxwm.train(
                    data, RECIPE, model=family, out=stopped, export=bridge.save, progress=StopAt()
                )
            except KeyboardInterrupt:
                shutil.rmtree(min((stopped / "checkpoints").iterdir()))

    params = init_params(0, 3 + 4 + 1, 4, (8, 8))
    params["layer2"]["kernel"] += np.float32(generator.normal(size=(8, 4)))
    proposal = Proposal(params, np.ones(2, np.float32), 2)
    bridge.save(proposal, out / "proposal.pt")
    expected["proposal"] = proposal.actions(inputs["states"][:, 0, :3], inputs["noise"][:, 0, :4])
    np.savez(out / "expected.npz", **inputs, **expected)

    collect(TASKS["cube-single"], 1, out / "simulated.npz", split="val", workers=1)
    lab = Lab(out / "lab.json")
    lab.compare()
    lab.open_reserved()
    lab.conclude("Feedback is enough here.")
    for lock in out.rglob("*.lock"):
        lock.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
