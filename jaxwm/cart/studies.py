"""Explorations that help to choose a recipe. None of them runs a reserved start."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from jaxwm.cart import declared
from jaxwm.cart.controllers import feedback, planner
from jaxwm.cart.declared import CORE_WORLDS, STARTS, CartRecipe, ModelName
from jaxwm.cart.models import fit_model
from jaxwm.cart.results import Forecast, run_episodes
from jaxwm.cart.verdict import Tally
from jaxwm.cart.world import World, run_cases
from jaxwm.models.base import WorldModel


def sweep(recipe: CartRecipe) -> list[dict[str, Any]]:
    """The planner on the development cases, for each coverage and horizon."""
    variants = (
        replace(recipe, coverage=coverage, horizon=horizon)
        for coverage, horizon in product(declared.COVERAGES, declared.SWEEP_HORIZONS)
    )
    return [
        {"coverage": variant.coverage, "horizon": variant.horizon} | _development(variant)
        for variant in variants
    ]


def model_study(recipe: CartRecipe) -> list[dict[str, Any]]:
    """What model quality buys. The MLP takes seconds to fit, so it joins only when chosen."""
    names: list[ModelName] = ["affine", "quadratic", recipe.model]
    variants = (replace(recipe, model=name) for name in dict.fromkeys(names))
    return [
        {"model": variant.model, "prediction": prediction_errors(Forecast.of(fit_model(variant)))}
        | _development(variant)
        for variant in variants
    ]


def prediction_errors(
    forecast: Forecast, worlds: tuple[World, ...] = CORE_WORLDS
) -> dict[str, dict[str, float]]:
    """Metres, by world."""
    return {
        "one_step": {world.name: forecast.one_step_error(world) for world in worlds},
        "rollout": {world.name: forecast.rollout_error(world) for world in worlds},
    }


def success_map(recipe: CartRecipe, model: WorldModel | None = None) -> dict[str, Any]:
    """Success on a grid of starts, as `success[controller][world][position][speed]`."""
    positions, speeds = declared.MAP_POSITIONS, declared.MAP_SPEEDS
    starts = np.array(list(product(positions, speeds)))
    controllers = {
        "planner": planner(model or fit_model(recipe), recipe.horizon, recipe.beam_width),
        "feedback": feedback(recipe.gains),
    }
    success = {
        name: {
            world.name: run_cases(controller, starts, world)
            .success.reshape(-1, len(speeds))
            .tolist()
            for world in CORE_WORLDS
        }
        for name, controller in controllers.items()
    }
    return {"positions": positions, "speeds": speeds, "success": success}


def _development(recipe: CartRecipe) -> dict[str, Any]:
    controller = planner(fit_model(recipe), recipe.horizon, recipe.beam_width)
    episodes = run_episodes(
        "planner", dict.fromkeys(CORE_WORLDS, controller), STARTS["development"]
    )
    return Tally.of(episodes)._asdict()
