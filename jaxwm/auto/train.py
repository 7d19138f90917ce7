"""The public `train`: one family by name, or the choice of `auto`."""

from collections.abc import Sequence
from pathlib import Path

from jaxwm.auto.choose import choose
from jaxwm.auto.folder import AutoFolder
from jaxwm.auto.plan import USUAL_MINUTES
from jaxwm.backend.devices import as_the_writer_has
from jaxwm.data.dataset import Dataset
from jaxwm.errors import InputError
from jaxwm.families.linear import baseline_record, fit_linear
from jaxwm.models.base import WorldModel
from jaxwm.progress import Progress
from jaxwm.runs.folder import Export, RunFolder
from jaxwm.runs.train import train as train_family
from jaxwm.training.families import FAMILIES, family_named, recipe_for
from jaxwm.training.model_job import check_run
from jaxwm.training.recipes import Recipe, RecipeName


def train(
    data: Dataset | Sequence[Dataset],
    recipe: Recipe | RecipeName = "rollout",
    *,
    model: str | None = None,
    history: int | None = None,
    minutes: float = USUAL_MINUTES,
    seed: int = 0,
    init: WorldModel | None = None,
    out: str | Path | None = None,
    export: Export = lambda model, path: None,
    progress: Progress = Progress(),
) -> WorldModel:
    """Learn a world model.

    Args:
        data: a dataset, or several for one joint model.
        recipe: "rollout", "reference" or "quick", or a `Recipe` such as a changed `recipe_for`.
        model: a family's name, or "auto" to choose one from the data. See `default_model`.
        history: the most observed rows that the model may need; 1 means none before the present.
        minutes: the time that "auto" plans for.
        seed: for the first weights and the order of the batches.
        init: a model to fine-tune.
        out: a folder in which the run is kept, and from which it resumes.
        export: `bridge.save` adds the best and the final export to that folder.
        progress: is told what happens.

    Returns:
        The model with the lowest rollout error on the validation split. After "auto",
        `metadata["metrics"]["choice"]` says in sentences what was chosen and why.

    Raises:
        InputError: if a setting is unusable, `out` holds another run, or the loss is not finite.
    """
    datasets, folder = (
        [data] if isinstance(data, Dataset) else list(data),
        Path(out) if out else None,
    )
    own_logs = len(datasets) == 1 and datasets[0].unit_free
    model = model or as_the_writer_has(default_model(own_logs, recipe, init, folder))
    check_run(seed, history)
    if model == "auto":
        if len(datasets) > 1 or init is not None or recipe not in ("rollout", "quick"):
            raise InputError(
                "auto chooses a model for one dataset, from scratch, with the rollout or the quick "
                "recipe as it is; for anything else, name a family"
            )
        assert isinstance(recipe, str)
        return choose(
            datasets[0],
            recipe,
            history=history,
            seed=seed,
            minutes=minutes,
            out=folder,
            export=export,
            progress=progress,
        )
    recipe = family_named(model).completed(
        recipe_for(model, recipe) if isinstance(recipe, str) else recipe
    )
    # A run that has begun has its metadata already.
    begun = as_the_writer_has(folder is not None and RunFolder(folder).is_taken())
    notes = {}
    if own_logs and model != "linear" and recipe.name != "reference" and not begun:
        notes = baseline_record(fit_linear(datasets[0], history))
    return train_family(
        datasets,
        recipe,
        model=model,
        history=history,
        seed=seed,
        init=init,
        out=folder,
        export=export,
        progress=progress,
        notes=notes,
    )


def default_model(
    own_logs: bool, recipe: Recipe | str, init: WorldModel | None, out: Path | None
) -> str:
    """That of a run which has begun in `out`, or of `init`; then "auto" or "mlp".

    "auto" is for one dataset of `own_logs`, with the "rollout" or the "quick" recipe by name.
    OGBench's tasks, the published protocol and a recipe of your own get the MLP.
    """
    if out is not None and AutoFolder(out).plan_file.exists():
        return "auto"
    if out is not None and RunFolder(out).settings_file.exists():
        return str(RunFolder(out).read()["settings"].get("model", "mlp"))
    if init is not None:
        return next((name for name in FAMILIES if type(init) is FAMILIES[name].model), "mlp")
    return "auto" if own_logs and recipe in ("rollout", "quick") else "mlp"
