"""Opt-in: needs the official cube-single data and the published checkpoint (docs/evaluation.md)."""

import os
from pathlib import Path

import pytest

import bridge
from jaxwm import evaluate
from jaxwm.evaluation.scored import EvaluationData
from jaxwm.loading import load_files
from jaxwm.ogbench.sources import OGBENCH_CACHE

PUBLISHED = Path(os.environ.get("JAXWM_PUBLISHED", "published")).resolve()
CHECKPOINT = PUBLISHED / "cube-single" / "world_model_best.pt"
DATA = [Path(OGBENCH_CACHE).expanduser() / f"cube-single-play-v0{end}.npz" for end in ("", "-val")]


@pytest.mark.skipif(
    not all(path.exists() for path in (CHECKPOINT, *DATA)),
    reason="needs the official data and the published checkpoint",
)
def test_the_published_one_step_error_is_reproduced():
    data = EvaluationData.validation_of(load_files(*DATA))
    report = evaluate({"published": bridge.load(CHECKPOINT)}, data, max_windows=32)
    errors = [model["one_step"]["mean"] for model in report["models"]]
    assert data.source == "official"
    assert errors == pytest.approx([0.000171, 0.00545], rel=0.02)
