"""The settings of run folders that earlier releases wrote, as they would be written today."""

from jaxwm.arrays import Json


def upgraded(settings: Json, version: int) -> Json:
    """Version 1 kept an MLP's sizes in every recipe, and the others' only in the architecture."""
    if version > 1:
        return settings
    recipe, architecture = dict(settings["recipe"]), settings["architecture"]
    hidden, members = recipe.pop("hidden"), recipe.pop("members")
    recipe["network"] = {
        "mlp": {"hidden": hidden},
        "proposal": {"hidden": hidden},
        "ensemble": {"hidden": hidden, "members": members},
        "diffusion": architecture.get("architecture"),
        "objects": architecture.get("widths"),
    }.get(settings["model"])
    return settings | {"recipe": recipe}
