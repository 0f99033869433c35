"""A fit's frozen records as JSON and a list of arrays, and back."""

from dataclasses import fields
from importlib import import_module
from typing import Any

import numpy as np

# The only classes that a file can name, with their modules. A change to their fields needs a new format version.
SAVED_CLASSES = {
    name: module
    for module, names in {
        "formula.terms": ("Call", "Variable", "Linear", "Smooth", "Local", "RandomIntercept", "Formula"),
        "design.splines": ("Spline",),
        "design.blocks": ("LinearBlock", "CurveBlock", "RandomBlock"),
        "design.layout": ("Layout",),
        "design.spec": ("Curve", "Spec"),
        "numerics.posterior": ("Draws", "GroupEffects", "Joint", "Spread", "Convergence", "Posterior"),
        "mean.engine": ("Noise",),
        "mean.estimators": ("Belief",),
        "mean.slopes": ("Risk", "BayesRecord", "TestRecord"),
        "results.fit": ("Origin",),
        "results.quantile": ("QuantileFit",),
        "results.mean": ("LocalRecord", "MeanFit"),
    }.items()
    for name in names
}


def saved_class(name: str) -> type:
    return getattr(import_module(f"semibayes.{SAVED_CLASSES[name]}"), name)


def saved_fields(record: Any) -> list[str]:
    return [field.name for field in fields(record) if field.metadata.get("saved", True)]


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Arrays are appended to `arrays`, and leave their positions behind."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, tuple):
        return [encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"dict": encode(tuple(value.items()), arrays)}
    name = type(value).__name__
    if name not in SAVED_CLASSES:
        raise TypeError(f"A saved fit cannot hold a {name}.")
    return {"class": name, "fields": {field: encode(getattr(value, field), arrays) for field in saved_fields(value)}}


def decode(node: Any, arrays: list[np.ndarray]) -> Any:
    match node:
        case list():
            return tuple(decode(item, arrays) for item in node)
        case {"array": position}:
            return arrays[position]
        case {"dict": items}:
            return dict(decode(items, arrays))
        case {"class": name, "fields": values}:
            record = saved_class(name)
            if set(values) != set(saved_fields(record)):
                raise ValueError(f"{name} has the wrong fields")
            return record(**{field: decode(value, arrays) for field, value in values.items()})
        case dict():
            raise ValueError("a value is of no known kind")
    return node
