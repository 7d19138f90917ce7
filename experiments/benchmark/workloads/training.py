"""Training updates, of each family and recipe."""

from dataclasses import replace
from functools import partial
from typing import Any

from experiments.benchmark.workloads.base import (
    JAXWM,
    TORCH,
    Group,
    Round,
    Workload,
    mlp_flops,
    synthetic_dataset,
)
from jaxwm.data.schema import Schema
from jaxwm.ogbench.cube.layout import cube_schema
from jaxwm.ogbench.tasks import TASKS
from jaxwm.training.families import recipe_for

_SINGLE, _QUADRUPLE = (cube_schema(TASKS[name]) for name in ("cube-single", "cube-quadruple"))
_TEN_TIMES = "jaxwm bfloat16, ten times the rows"


def _updates(
    contender: str, family: str, name: str, schema: Schema, width: int, episodes: int, count: int
) -> Round:
    """Updates of the recipe's longest phase, always from the first weights. Gives their losses."""
    from jaxwm.backend.devices import replicate
    from jaxwm.models.network import MlpSizes
    from jaxwm.training.loop import first_snapshot, stage_updates
    from jaxwm.training.model_job import model_job

    recipe = recipe_for(family, name)
    phase = replace(max(recipe.phases, key=lambda phase: phase.updates), hard_share=0)
    network = MlpSizes((width,) * 3) if family == "mlp" else None
    recipe = replace(recipe, phases=(phase,), network=network, full_length_transitions=0)
    if "float32" in contender:
        recipe = replace(recipe, products="float32")
    copies = 10 if contender == _TEN_TIMES else 1
    job = model_job([synthetic_dataset(schema, episodes, copies)], recipe, family)
    [stage], start = job.stages, first_snapshot(job)
    batches = stage.sampler(start.latest)(0, count)
    if contender.startswith("PyTorch"):
        from experiments.benchmark.baselines.torch_training import make_updates

        return make_updates(job, family, recipe, schema, batches.examples, contender)
    updates = stage_updates(job, stage)
    state, data = replicate((start.state, job.data), job.mesh)
    return lambda: updates(state, data, batches)[1].loss


def _workload(
    family: str,
    recipe: str,
    contenders: tuple[str, ...],
    *,
    count: int = 40,  # a whole period of SOAP's work
    schema: Schema = _SINGLE,
    width: int = 256,
    episodes: int = 100,
    note: str = "",
) -> Group:
    settings: dict[str, Any] = {"schema": schema, "width": width, "episodes": episodes}
    prepare = partial(_updates, family=family, name=recipe, count=count, **settings)
    flops = None
    if (family, recipe) == ("mlp", "reference"):  # the first layer passes no error back
        flops = 6400 * (3 * mlp_flops(*schema.sizes, width) - 2 * width * sum(schema.sizes))
    name = f"update: {family}, {recipe}{note}"
    return (Workload(name, prepare, contenders, count, tolerance=0.02, flops=flops),)


GROUPS = (
    _workload("mlp", "reference", (*JAXWM, _TEN_TIMES, *TORCH), episodes=1000),
    _workload(
        "mlp",
        "reference",
        JAXWM + TORCH,
        count=15,
        schema=Schema.plain(71, 17),
        width=400,
        note=", state 71, width 400",
    ),
    _workload("mlp", "rollout", JAXWM[1:] + TORCH),
    _workload("mlp", "quick", JAXWM[1:] + TORCH),
    _workload("ensemble", "rollout", JAXWM[1:]),  # the work of five MLPs
    _workload("diffusion", "reference", JAXWM[1:] + TORCH, count=3),
    _workload("diffusion", "rollout", JAXWM[1:] + TORCH, count=20),
    _workload("objects", "rollout", JAXWM[1:] + TORCH, count=20, schema=_QUADRUPLE),
)
