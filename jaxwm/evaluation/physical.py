"""What the schema lets us say in physical terms: millimetres and degrees."""

import numpy as np

from jaxwm.data.schema import Field, Schema

UNITS = {"position": "mm", "angles": "deg", "heading": "deg", "quaternion": "deg"}


def physical_errors(
    predicted: np.ndarray, truth: np.ndarray, schema: Schema
) -> dict[str, np.ndarray]:
    """Raw [W, S] twice -> [W] for each field that has a unit; infinite where not a number."""
    errors = {}
    with np.errstate(all="ignore"):
        for field in schema.fields:
            if field.kind in UNITS:
                pair = (x[:, schema.columns(field.name)].astype(float) for x in (predicted, truth))
                error = _distance(field, *pair)
                errors[field.name] = np.where(np.isnan(error), np.inf, error).astype(np.float32)
    return errors


def _distance(field: Field, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    if field.kind == "position":
        return np.linalg.norm(predicted - truth, axis=1) * field.millimetres
    if field.kind == "angles":
        return np.degrees(np.abs(predicted - truth).mean(axis=1))
    lengths = np.linalg.norm(predicted, axis=1) * np.linalg.norm(truth, axis=1)
    cosine = np.clip((predicted * truth).sum(axis=1) / lengths, -1, 1)
    # q and -q are one orientation, and a quaternion holds half its angle.
    return np.degrees(np.arccos(cosine) if field.kind == "heading" else 2 * np.arccos(abs(cosine)))
