"""The migration from format version 1, which was a tree of {"class", "fields"} records."""

from math import prod
from typing import Any

_RENAMED = {"freedom": "edf", "t_freedom": "t_df", "sigma_freedom": "sigma_df", "slope_freedoms": "slope_dfs"}
_DIRECTIONS = {"increasing": 1, "decreasing": -1, None: 0}


def migrated(tree: dict[str, Any]) -> dict[str, Any]:
    """The document of version 2. Version 1 had some spare columns of zeros, which stay, unused."""
    model, fit = {"QuantileFit": "quantile", "MeanFit": "mean"}[tree["class"]], _plain(tree)
    posterior = fit["posterior"]
    if (groups := posterior["groups"]) is not None:
        groups["blocks"] = groups["variance"][..., None, None]
    if posterior["spread"] is not None:
        posterior["spread"] |= {"log_stretch": None, "stretch_limits": (0.0, 0.0)}
    common = {"origin": fit["origin"] | {"labels": (), "trials": None}, "doubts": fit["doubts"], "posterior": posterior}
    own = fit | {"process": None, "family": None, "least_squares": fit}
    return {"model": model, "design": _design(fit["spec"]), "selection": None, model: own} | common


def _plain(node: Any) -> Any:
    match node:
        case tuple():
            return tuple(map(_plain, node))
        case {"fields": fields}:
            return {_RENAMED.get(name, name): _plain(value) for name, value in fields.items()}
        case {"dict": pairs}:
            return pairs
    return node


def _sizes(spec: dict[str, Any]) -> list[int]:
    """Each block's columns. Those of a curve come from the second copy of its knots, which makes them a check."""
    layout, copies = spec["layout"], {curve["block"]["name"]: curve["block"] for curve in spec["curves"]}

    def of_curve(block: dict[str, Any]) -> int:
        functions = prod(len(spline["breaks"]) - 1 + spline["degree"] for spline in copies[block["name"]]["splines"])
        return functions * max(len(block["levels"]), 1)

    random = [0 if block["first"] is None else len(block["levels"]) for block in layout["random"]]
    linear = [len(block["names"]) for block in layout["linear"]]
    return [*linear, *map(of_curve, layout["curves"]), *random, *map(of_curve, layout["locals"])]


def _design(spec: dict[str, Any]) -> dict[str, Any]:
    layout = spec["layout"]
    monotone = {term["name"]: _DIRECTIONS[term["monotone"]] for term in layout["formula"]["smooths"]}
    # A linear block had no name. Its term has the same variables, unless it is the main effect that a `by` brought.
    labels = ([variable["label"] for variable in term["variables"]] for term in layout["formula"]["linear"])
    names = {frozenset(some): ":".join(some) for some in labels}
    blocks = []
    for block in layout["linear"]:
        used = block["numeric"] + block["factors"]
        blocks.append(block | {"kind": "linear", "averages": (), "name": names.get(frozenset(used), used[0])})
    for block in layout["curves"]:
        blocks.append(block | {"kind": "smooth", "monotone": monotone[block["name"]], "support": None})
    for block in layout["random"]:
        placed = {"first": block["first"] or 0, "eliminated": block["first"] is None}
        blocks.append({"kind": "random", "name": block["name"], "factors": (block["group"],)} | placed)
    blocks += [block | {"kind": "local", "support": None} for block in layout["locals"]]
    for block, size in zip(blocks, _sizes(spec), strict=True):
        block["size"] = size
    curves = [
        curve | {"block": curve["block"]["name"], "companions": [block["name"] for block in curve["companions"]]}
        for curve in spec["curves"]
    ]
    changed = {"formula": layout["formula"]["text"], "width": layout["full_width"], "blocks": blocks, "curves": curves}
    return spec | layout | changed | {"durations": ()}
