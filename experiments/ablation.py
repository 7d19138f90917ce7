"""python -m experiments.ablation"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from experiments.command import configure_jax, run_command
from jaxwm.ogbench.tasks import SourceChoice
from jaxwm.training.recipes import ROLLOUT, Recipe


@dataclass(frozen=True)
class Options:
    """Train the rollout recipe with one ingredient removed at a time, and compare on validation."""

    task: str = "cube-double"
    """A cube task."""
    source: SourceChoice = "auto"
    """auto: the official files if they can be had, otherwise simulated data."""
    length: float = 0.05
    """Each variant does this share of the recipe's work."""
    seed: int = 0
    """The same for every variant."""
    out: Path = Path("runs/ablation")
    """Where the report goes."""


def variants(recipe: Recipe) -> dict[str, Recipe]:
    def in_every_phase(**change: Any) -> Recipe:
        return replace(recipe, phases=tuple(replace(phase, **change) for phase in recipe.phases))

    def adamw(factor: float) -> Recipe:
        phases = (replace(p, learning_rate=p.learning_rate * factor) for p in recipe.phases)
        return replace(recipe, optimizer="adamw", phases=tuple(phases))

    return {
        "whole recipe": recipe,
        "AdamW": adamw(1),
        "AdamW, a third of the rate": adamw(1 / 3),
        "AdamW, three times the rate": adamw(3),
        "no conditioning": replace(recipe, conditioned=False),
        "no unrolling": in_every_phase(unrolled=False),
        "squared loss": replace(recipe, robust_knee=None),
        "no swapped cubes": replace(recipe, relabelled=False),
        "no hard windows": in_every_phase(hard_share=0.0),
    }


def run(options: Options) -> None:
    recipes = variants(ROLLOUT.scaled(options.length))
    configure_jax()
    from experiments.reports.evaluation_page import publish
    from experiments.reports.terminal import Terminal
    from jaxwm import evaluate
    from jaxwm.evaluation.scored import EvaluationData
    from jaxwm.loading import load_task
    from jaxwm.runs.train import train

    with Terminal() as terminal:
        dataset, models = load_task(options.task, options.source, progress=terminal), {}
        for name, recipe in recipes.items():
            terminal.say(name)
            models[name] = train(dataset, recipe, seed=options.seed, progress=terminal)
        data = EvaluationData.validation_of(dataset)
        publish(evaluate(models, data, progress=terminal), {}, options.out, terminal)


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
