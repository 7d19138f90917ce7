"""python -m experiments.cart"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import tyro

from experiments.command import configure_jax, run_command
from jaxwm.cart.declared import Coverage, ModelName, custom_starts
from jaxwm.errors import InputError
from jaxwm.files import sha256


@dataclass(frozen=True)
class Options:
    """Does a learned model help a cart reach its goal? Planning against fixed-gain feedback.

    A recipe option that is left out keeps the project's value, or else the default.
    """

    start: Annotated[
        tyro.conf.UseAppendAction[tuple[tuple[float, ...], ...]],
        tyro.conf.arg(metavar="X V [X V ...]"),
    ] = ()
    """Positions (m) and speeds (m/s) to run in place of the development starts."""
    coverage: Coverage | None = None
    """Recipe: how widely the 96 transitions are collected. Default: wide."""
    horizon: int | None = None
    """Recipe: intervals that the planner looks ahead. Default: 4."""
    beam_width: int | None = None
    """Recipe: paths that the search keeps. Default: 8."""
    model: ModelName | None = None
    """Recipe: what is fitted. mlp also writes cart_mlp.pt. Default: affine."""
    seed: int | None = None
    """Recipe: for the collection. Default: 0."""
    model_file: Path | None = None
    """Plan with your own export, whose state is position and speed."""
    reserved: bool = False
    """Also open the reserved starts. They then count as exposed."""
    project: Path | None = None
    """Keep results, exposure and conclusion in this file, and add the transfer cases."""
    conclusion: str | None = None
    """Your conclusion, in your own words."""
    import_from: Annotated[Path | None, tyro.conf.arg(name="import")] = None
    """Add another project's results, after replaying them."""
    export: Path | None = None
    """Write a copy of the project."""
    out: Path = Path("runs/cart")
    """Where the report goes."""


def run(options: Options) -> None:
    numbers = [value for values in options.start for value in values]
    pairs = [numbers[index : index + 2] for index in range(0, len(numbers), 2)]
    starts = custom_starts(pairs) if options.start else None
    written = {
        (options.out / name).resolve() for name in ("report.json", "report.html", "cart_mlp.pt")
    }
    for path in (options.project, options.export, options.import_from):
        if path is not None and path.resolve() in written:
            raise InputError(f"the report would replace {path}; give the project another name")

    configure_jax()
    from experiments.reports.cart_page import publish
    from experiments.reports.terminal import Terminal
    from jaxwm.cart.lab import Lab, Own
    from jaxwm.cart.models import fit_model
    from jaxwm.cart.report import lab_report

    lab, own = Lab(options.project), None
    if options.model_file:
        import bridge

        model = bridge.load(options.model_file)
        own = Own(f"{options.model_file.name} ({sha256(options.model_file)[:8]})", model)
    if options.import_from:
        lab.import_from(options.import_from)
    names = ("coverage", "horizon", "beam_width", "model", "seed")
    changes = {name: value for name in names if (value := getattr(options, name)) is not None}
    lab.set_recipe(replace(lab.project.recipe, **changes))
    if options.conclusion is not None:
        lab.conclude(options.conclusion)

    current = [lab.compare(starts, own)]
    if options.project:
        current.append(lab.transfer(own))
    if options.reserved:
        current.append(lab.open_reserved(own))
    with Terminal() as terminal:
        if options.export:
            lab.export_to(options.export)
            terminal.say(f"A copy of the project is in {options.export}")
        if lab.project.recipe.model == "mlp" and options.model_file is None:
            import bridge

            bridge.save(fit_model(lab.project.recipe), options.out / "cart_mlp.pt")
            terminal.say(f"The fitted MLP is in {options.out / 'cart_mlp.pt'}")
        report = lab_report(lab.project, current, own.model if own else None)
        publish(report | {"saved": options.project is not None}, options.out, terminal)


def main(argv: Sequence[str] | None = None) -> None:
    run_command(Options, run, argv)


if __name__ == "__main__":
    main()
