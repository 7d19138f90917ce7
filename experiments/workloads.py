"""What the benchmark times. Every contender does the same work and returns the same numbers."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Round = Callable[[], Any]  # does one round of the work, and returns what must agree


@dataclass(frozen=True)
class Workload:
    unit: str
    units_per_round: int
    prepare: Callable[[str], Round]
    contenders: tuple[str, ...]  # the first is jaxwm's default
    tolerance: float  # relative, against the first contender


_UPDATES = 50


def reference_update(contender: str) -> Round:
    """Updates on 64 windows of 100 steps, from data of cube-single's size. Gives their losses."""
    from jaxwm.data.dataset import Dataset
    from jaxwm.data.schema import Schema
    from jaxwm.data.trajectories import Trajectories
    from jaxwm.devices import replicate
    from jaxwm.training.jobs import model_job
    from jaxwm.training.loop import first_snapshot, stage_updates
    from jaxwm.training.recipes import REFERENCE

    # Half of each step is predictable, so agreeing losses also show agreeing updates.
    generator = np.random.default_rng(0)
    states, actions = (generator.random((1000 * 1001, size), np.float32) for size in (28, 5))
    data = Trajectories(states, actions, np.arange(1001) * 1001)
    dataset = Dataset("benchmark", "user", Schema.plain(28, 5), data, data.slice_episodes(0, 1))
    recipe = replace(REFERENCE, products="float32") if "float32" in contender else REFERENCE
    job = model_job([dataset], recipe)
    [stage], start = job.stages, first_snapshot(job)
    batches = stage.sampler(start.latest)(0, _UPDATES)

    if contender.startswith("PyTorch"):
        import bridge
        from experiments.baselines.torch_update import make_updates

        payload = bridge.to_payload(start.latest)
        torch_updates = make_updates(payload, job.data.rows, autocast="bfloat16" in contender)
        return lambda: torch_updates(batches.examples.starts)

    updates = stage_updates(job, stage)
    state, on_device = replicate((start.state, job.data), job.mesh)

    def jax_updates() -> Any:
        nonlocal state
        state, log = updates(state, on_device, batches)
        return log.loss

    return jax_updates


def cart_planning(contender: str) -> Round:
    """The default planner's 20 decisions along the paths from 1,000 starts. Gives the forces."""
    from experiments.baselines.cart import plan_in_numpy, plan_in_python
    from jaxwm.cart.controllers import planner
    from jaxwm.cart.declared import NOMINAL, CartRecipe
    from jaxwm.cart.models import collect_transitions, fit_regression
    from jaxwm.cart.world import run_cases

    recipe = CartRecipe()
    model = fit_regression(collect_transitions(recipe.coverage))
    search: dict[str, Any] = {"horizon": recipe.horizon, "width": recipe.beam_width}
    in_numpy = functools.partial(plan_in_numpy, model.weights, **search)
    in_jax = planner(model, recipe.horizon, recipe.beam_width)
    plans: dict[str, Callable[[np.ndarray], Any]] = {
        "jaxwm": lambda states: in_jax(states).forces,
        "NumPy": in_numpy,
        "plain Python": functools.partial(plan_in_python, model.weights, **search),
    }
    starts = np.random.default_rng(0).uniform(-1, 1, (1000, 2)) * (1.5, 1.0)
    visited = run_cases(in_numpy, starts, NOMINAL).states[:, :-1].swapaxes(0, 1).copy()
    return lambda: [plans[contender](states) for states in visited]


WORKLOADS = {
    "reference-update": Workload(
        "update",
        _UPDATES,
        reference_update,
        ("jaxwm bfloat16", "jaxwm float32", "PyTorch float32", "PyTorch bfloat16"),
        tolerance=0.02,
    ),
    "cart-planning": Workload(
        "1,000 episodes", 1, cart_planning, ("jaxwm", "NumPy", "plain Python"), tolerance=0
    ),
}


@functools.cache
def _prepared(workload: str, contender: str) -> Round:
    return WORKLOADS[workload].prepare(contender)


def timed_round(workload: str, contender: str) -> tuple[float, np.ndarray]:
    """Seconds and result of one round. Called in the contender's own process."""
    work = _prepared(workload, contender)
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, np.asarray(result)
