import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from jaxwm.cart.declared import CartRecipe
from jaxwm.cart.lab import Lab
from jaxwm.cart.project import read_project, write_project
from jaxwm.cart.world import World
from jaxwm.errors import InputError

NOMINAL_BUT_HEAVY = World("nominal", 9.0, 0.2)
FIRST, SECOND = CartRecipe(coverage="narrow"), CartRecipe(coverage="medium")


def exposed(path, recipe):
    lab = Lab(path)
    lab.set_recipe(recipe)
    lab.open_reserved()
    return lab


def test_a_temporary_lab_remembers_exposure_only_while_it_lasts(tmp_path):
    lab = Lab()
    lab.compare(), lab.transfer()
    assert lab.project.first_reserved is None
    assert lab.open_reserved() == lab.project.first_reserved
    assert Lab().project.first_reserved is None and not list(tmp_path.iterdir())


def test_exposure_and_the_first_recipe_survive_reload_export_and_import():
    stale = Lab("a.json")  # opened before the exposure, and must not write over it
    exposed("a.json", FIRST)
    stale.compare()
    exposed("a.json", SECOND).export_to("copy.json")
    fresh = Lab("b.json")
    fresh.import_from("copy.json")
    for name in ("a.json", "copy.json", "b.json"):
        project = Lab(name).project
        assert (project.first_reserved.recipe, project.recipe) == (FIRST, SECOND)
        assert len(project.results) == 3


def test_an_import_never_removes_exposure_nor_replaces_the_first_recipe():
    lab = exposed("mine.json", FIRST)
    lab.conclude("mine")
    Lab("unexposed.json").compare()
    exposed("theirs.json", SECOND).conclude("theirs")
    for name in ("unexposed.json", "theirs.json", "theirs.json"):
        lab.import_from(name)
        assert lab.project.first_reserved.recipe == lab.project.recipe == FIRST
    assert len(lab.project.results) == 3
    assert (lab.project.conclusion, lab.project.other_conclusions) == ("mine", ("theirs",))
    undecided = Lab("unexposed.json")
    undecided.import_from("theirs.json")
    assert undecided.project.status == "incomplete: no conclusion"


def test_a_recipe_is_stored_as_plain_values_or_refused():
    Lab("p.json").set_recipe(CartRecipe(horizon=np.int64(3), gains=[10, 5]))
    assert Lab("p.json").project.recipe == CartRecipe(horizon=3, gains=(10.0, 5.0))
    with pytest.raises(InputError, match="integers"):
        CartRecipe(horizon=8 / 2)


def test_an_export_replaces_only_an_earlier_copy():
    lab = Lab()
    for action in (lab.compare, lab.transfer):
        action()
        lab.export_to("copy.json")
    exposed("copy.json", FIRST)
    with pytest.raises(InputError, match="holds work that this project lacks"):
        lab.export_to("copy.json")


def test_filled_in_is_complete_but_not_assessed():
    lab = Lab()
    lab.compare()
    assert lab.project.status.startswith("incomplete")
    lab.conclude("Planning wins, whatever the table says.")
    assert lab.project.status == "complete, not assessed"


def test_a_file_saved_by_another_editor_still_opens(tmp_path):
    lab, path = exposed("p.json", FIRST), tmp_path / "p.json"
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert read_project(path) == lab.project


def retype(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new, 1))


def forge(**changes):
    """Change the result and write a fresh checksum, so that only the replay can tell."""

    def apply(path):
        project = read_project(path)
        [result] = project.results
        fields = {name: change(getattr(result, name)) for name, change in changes.items()}
        write_project(replace(project, results=(replace(result, **fields),)), path)

    return apply


def first_episode(**changes):
    return forge(episodes=lambda episodes: (replace(episodes[0], **changes), *episodes[1:]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "damaged"),
        (lambda path: path.write_text("[]"), "not a cart lab project"),
        (retype('"version": 1', '"version": 2'), "newer"),
        (retype('"reserved"', '"development"'), "edited by hand"),
        (first_episode(success=False), "does not give the recorded outcome"),
        (first_episode(cost=0.1), "does not give the recorded outcome"),
        (first_episode(forces=(0.0,) * 19), "does not give the recorded outcome"),
        (first_episode(world=NOMINAL_BUT_HEAVY), "declared cases"),
        (forge(episodes=lambda episodes: episodes[1:]), "declared cases"),
        (forge(group=lambda _: "development"), "declared cases"),
        (forge(group=lambda _: "custom"), "reserved start"),
    ],
)
def test_a_bad_file_gets_a_clear_error_and_stays_untouched(tmp_path, spoil, message):
    exposed("bad.json", FIRST)
    shutil.copy("bad.json", "good.json")
    spoil(tmp_path / "bad.json")
    before = [(tmp_path / name).read_bytes() for name in ("bad.json", "good.json")]
    good = Lab("good.json")
    for action in (Lab, good.import_from, good.export_to):
        with pytest.raises(InputError, match=rf"bad\.json.*{message}"):
            action("bad.json")
    assert before == [(tmp_path / name).read_bytes() for name in ("bad.json", "good.json")]
