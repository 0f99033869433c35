"""How a coefficient or a curve differs between two quantiles."""

from typing import Any

import numpy as np
import pandas as pd

from semibayes.errors import InputError
from semibayes.inference.posterior import Joint
from semibayes.results.curves import curve_points
from semibayes.results.estimates import Estimates, critical_value
from semibayes.results.questions import group_difference
from semibayes.results.simultaneous import banded
from semibayes.results.state import QuantileState


def difference(
    fit: QuantileState,
    first: float,
    second: float,
    curve: str | None,
    at: Any,
    level: float,
    simultaneous: bool,
    groups: Any,
) -> pd.DataFrame:
    matrix, labels, curves = fit.spec.linear_map, {"term": np.array(fit.spec.linear_names, object)}, 1
    if groups is not None:
        if curve is None or not isinstance(groups, tuple | list) or len(groups) != 2:
            raise InputError(
                "groups must be a pair of levels, and needs their curves' term, as in "
                'difference(0.1, 0.9, "s(x, by=g)", groups=("a", "b")).'
            )
        matrix, labels = group_difference(fit.spec, curve, groups[0], groups[1], at, constant=True)
    elif curve is not None:
        points = curve_points(fit.spec, curve, at)
        matrix, labels, curves = points.matrix(), points.labels, len(points.curves)
    if fit.at([first]).taus == fit.at([second]).taus:
        raise InputError("A difference needs two different quantiles.")
    if fit.process is not None:
        return banded(fit.process.difference(first, second), matrix, level, simultaneous, curves).table({}, labels)
    posterior, pair = fit.posterior, [fit.position(first), fit.position(second)]
    if posterior.joint is None:
        raise InputError(
            'Differences between quantiles need posterior="calibrated", which has their joint uncertainty.'
        )
    if simultaneous:
        raise InputError("This fit was saved without the joint posterior that a simultaneous band needs. Fit it again.")
    variances = ((matrix @ posterior.covariance[pair]) * matrix).sum(axis=(0, 2))
    variance = variances * _share_left(posterior.joint, pair, matrix)
    change = matrix @ (posterior.mean[pair[1]] - posterior.mean[pair[0]])
    return Estimates.symmetric(change[None], variance[None], critical_value(posterior, level)).table({}, labels)


def _share_left(joint: Joint, pair: list[int], matrix: np.ndarray) -> np.ndarray:
    """The variance of each difference, as a share of what it would be were the two quantiles independent."""
    own, shared = matrix @ joint.own[pair], matrix @ joint.shared[pair]
    cross = joint.correlation[pair[0], pair[1]] * own.prod(axis=0).sum(axis=1) + shared.prod(axis=0).sum(axis=1)
    apart = (own**2).sum(axis=(0, 2)) + (shared**2).sum(axis=(0, 2))
    return (apart - 2 * cross) / np.maximum(apart, 1e-300)
