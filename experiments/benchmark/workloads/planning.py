"""The planners."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import bridge
from experiments.benchmark.workloads.base import FLOAT32, JAXWM, Round, Workload


def _cart(contender: str) -> Round:
    """The default planner's 20 decisions along the paths from 1,000 starts. Gives the forces."""
    from experiments.benchmark.baselines.cart import plan_in_numpy, plan_in_python
    from jaxwm.cart.controllers import planner
    from jaxwm.cart.declared import NOMINAL, CartRecipe
    from jaxwm.cart.models import collect_transitions, fit_regression
    from jaxwm.cart.world import run_cases

    recipe = CartRecipe()
    model = fit_regression(collect_transitions(recipe.coverage))
    search: dict[str, Any] = {"horizon": recipe.horizon, "width": recipe.beam_width}
    in_numpy = partial(plan_in_numpy, model.weights, **search)
    in_jax = planner(model, recipe.horizon, recipe.beam_width)
    plans: dict[str, Callable[[np.ndarray], Any]] = {
        "jaxwm": lambda states: in_jax(states).forces,
        "NumPy": in_numpy,
        "plain Python": partial(plan_in_python, model.weights, **search),
    }
    starts = np.random.default_rng(0).uniform(-1, 1, (1000, 2)) * (1.5, 1.0)
    visited = run_cases(in_numpy, starts, NOMINAL).states[:, :-1].swapaxes(0, 1).copy()
    return lambda: [plans[contender](states) for states in visited]


def _reach(states: Any, actions: Any) -> Any:
    """Bring the effector to one place. It works on JAX arrays and on torch tensors."""
    return ((states[..., 12:15] - 1) ** 2).sum(-1)


def _cem(contender: str) -> Round:
    """Ten plans. Their random draws differ, so only the mean cost that they reach can agree."""
    from jaxwm.planning.sampling import Cem

    model: Any = bridge.load(bridge.pretrained("cube-single-mlp"))
    cem, state = Cem(), np.array(model.state_normalizer.offset)
    if contender.startswith("PyTorch"):
        from experiments.benchmark.baselines.torch_inference import cem_cost, make_module

        module = make_module(bridge.to_payload(model), contender)
        return lambda: np.mean([cem_cost(cem, module, _reach, state, seed) for seed in range(10)])
    plan = partial(cem.plan, model, _reach, state, (-1, 1))
    return lambda: np.mean([plan(seed=seed).cost for seed in range(10)])


def _cubes(contender: str) -> Round:
    """One decision for four cubes that are to change places."""
    import jax

    from jaxwm.models.history import History
    from jaxwm.ogbench.cube import scene
    from jaxwm.ogbench.cube.search import Search, best_choice
    from jaxwm.ogbench.simulator import make_environment
    from jaxwm.ogbench.tasks import TASKS

    with warnings.catch_warnings(action="ignore"):
        state, info = make_environment(TASKS["cube-quadruple"]).reset(
            seed=0, options={"task_id": 4}
        )
    model = bridge.load(bridge.pretrained("cube-objects"))
    proposal = bridge.load_proposal(bridge.pretrained("cube-proposal"))
    history = History.of(np.array([state], np.float32), model.sizes[1])
    inputs = history, np.float32(scene.positions(info["goal"])), jax.random.key(0)
    return lambda: int(best_choice(Search(), model, proposal, *inputs)[0])


GROUPS = (
    (
        Workload(
            "beam search: 1,000 cart episodes",
            _cart,
            ("jaxwm", "NumPy", "plain Python"),
            tolerance=0,
        ),
    ),
    (Workload("CEM: one plan", _cem, FLOAT32, 10, tolerance=0.1),),
    (Workload("beam search: one decision, four cubes", _cubes, JAXWM[:1]),),
)
