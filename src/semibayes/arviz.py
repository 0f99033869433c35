"""A fit's draws in the container that ArviZ's functions take."""

from typing import Any

import numpy as np

from semibayes import __version__
from semibayes.results.draws import named_draws
from semibayes.results.estimates import unclashed
from semibayes.results.state import FitState
from semibayes.terms import CurveBlock


def to_arviz(fit: FitState) -> Any:
    """The `posterior` group holds `fit.draws()`, with the dimensions chain, draw and, for a quantile fit, tau."""
    try:
        import arviz
        import xarray
    except ImportError as error:
        raise ImportError("to_arviz() needs ArviZ: pip install arviz") from error

    draws = named_draws(fit)
    chains, length = next(iter(draws.values())).shape[1:3] if draws else (0, 0)
    coords: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(length)}
    coords |= {name: list(key) for name, key in fit.keys.items()}
    common = list(coords)
    variables: dict[str, Any] = {}
    levels = {block.name: block.levels for block in fit.spec.layout.of(CurveBlock)}
    for term, values in draws.items():
        name = unclashed(term.replace("/", "÷"), (*coords, *variables))  # a slash is a path in xarray and netCDF
        own: dict[str, list] = {}
        if values.ndim == 5:
            own[f"{name}_level"] = list(levels[term])
        if values.ndim >= 4:
            own[f"{name}_basis"] = list(range(values.shape[-1]))
        coords |= own
        variables[name] = ([*common, *own], np.moveaxis(values, 0, 2) if fit.keys else values[0])
    attrs = {
        "inference_library": "semibayes",
        "inference_library_version": __version__,
        "formula": fit.formula,
        "source": "normal approximation" if fit.posterior.convergence is None else "MCMC",
    }
    tree = xarray.DataTree.from_dict({"posterior": xarray.Dataset(variables, coords, attrs)})
    # ArviZ 1 takes the tree itself, but needs Python 3.12.
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
