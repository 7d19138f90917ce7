"""An `auto` run on disk. Each finalist is an ordinary run, and the best so far is copied on top."""

import json
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from jaxwm.arrays import Json
from jaxwm.auto.plan import Plan
from jaxwm.auto.trials import Candidate
from jaxwm.errors import InputError
from jaxwm.files import to_json, write_text
from jaxwm.runs.folder import RunFolder, differences
from jaxwm.training.families import family_named
from jaxwm.training.recipes import Recipe

VERSION = 1


@dataclass(frozen=True)
class AutoFolder:
    path: Path

    @property
    def plan_file(self) -> Path:
        return self.path / "auto.json"

    def finalist(self, family: str) -> Path:
        return self.path / "finalists" / family

    def stored_plan(self, request: Json) -> Json | None:
        """What `store` wrote for the same `request`; `None` if no run has begun here.

        Raises:
            InputError: if the folder holds any other run.
        """
        if not self.plan_file.exists():
            if RunFolder(self.path).is_taken() or (self.path / "finalists").exists():
                raise InputError(
                    f"{self.path} holds a run that auto did not make; choose another folder"
                )
            return None
        try:
            stored = dict(json.loads(self.plan_file.read_bytes()))
            newer = stored["version"] > VERSION
            difference = None if newer else next(differences(stored["request"], request), None)
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.plan_file} is damaged, or is not jaxwm's") from None
        if newer:
            raise InputError(f"{self.path} was written by a newer jaxwm; upgrade to open it")
        if difference:
            raise InputError(
                f"{self.path} holds a run with other settings ({difference}); choose another folder"
            )
        return stored

    def store(self, request: Json, plan: Plan) -> None:
        """The plan depends on the machine's speed, so a run that resumes has to read it."""
        finalists = [asdict(finalist) for finalist in plan.finalists]
        stored = {
            "version": VERSION,
            "request": request,
            "finalists": finalists,
            "reasons": plan.reasons,
        }
        write_text(self.plan_file, to_json(stored, indent=1))

    def promote(self, family: str, choice: list[str]) -> None:
        """Make this folder a copy of a finalist's, whose exports will say why it was chosen."""
        source, top = RunFolder(self.finalist(family)), RunFolder(self.path)
        for checkpoint in top.checkpoint_folder.glob("step_*"):
            shutil.rmtree(checkpoint)
        shutil.copytree(source.checkpoint_folder, top.checkpoint_folder, dirs_exist_ok=True)
        shutil.copyfile(source.log_file, top.log_file)
        stored = source.read()
        stored["metadata"]["metrics"] = {"choice": choice}
        write_text(top.settings_file, to_json(stored, indent=1))


def plan_from(stored: Json) -> Plan:
    """The inverse of `AutoFolder.store`."""
    import pydantic

    def candidate(entry: Json) -> Candidate:
        recipe = pydantic.TypeAdapter(Recipe).validate_python(entry["recipe"])
        if recipe.network is not None:
            sizes = pydantic.TypeAdapter(type(family_named(entry["family"]).network))
            recipe = replace(recipe, network=sizes.validate_python(recipe.network))
        return Candidate(entry["family"], recipe, entry["history"])

    try:
        return Plan([candidate(entry) for entry in stored["finalists"]], list(stored["reasons"]))
    except (KeyError, TypeError, ValueError):
        raise InputError("the run's auto.json is damaged") from None
