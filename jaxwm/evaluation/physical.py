"""Errors in physical terms: a column's own unit, millimetres and degrees."""

import numpy as np

from jaxwm.arrays import Array, namespace
from jaxwm.data.geometry import difference, wrapped
from jaxwm.data.schema import Field, Geometry, Schema

UNITS = {"position": "mm", "angles": "deg", "heading": "deg", "quaternion": "deg"}


def squared_misses(predicted: Array, truth: Array, geometry: Geometry) -> Array:
    """Raw [..., S] twice -> [..., S] the squared error of each column, in its own unit.

    Each of a quaternion's four columns holds the squared angle between the two orientations, in
    degrees, since an error in one component means nothing.
    """
    xp = namespace(predicted, truth)
    squared: Array = xp.square(difference(predicted, truth, geometry))
    for columns in geometry.quaternions:
        alone = Geometry(quaternions=((0, 1, 2, 3),))
        ours, theirs = (wrapped(x[..., np.array(columns)], alone) for x in (predicted, truth))
        # The chord keeps its precision at small angles, where the arc cosine has none.
        chord = xp.linalg.norm(difference(ours, theirs, alone), axis=-1, keepdims=True)
        angle = xp.degrees(4 * xp.arcsin(chord / 2))
        squared = xp.where(np.isin(np.arange(truth.shape[-1]), columns), angle**2, squared)
    return squared


def physical_errors(
    predicted: np.ndarray, truth: np.ndarray, schema: Schema
) -> dict[str, np.ndarray]:
    """Raw [W, S] twice -> [W] for each field that has a unit; infinite where not a number."""
    errors = {}
    with np.errstate(all="ignore"):
        if schema.geometry.angles:
            predicted = truth + difference(predicted, truth, schema.geometry)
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
