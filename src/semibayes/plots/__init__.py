"""Pictures of a fit. Each kind gives a list of panels, which `plot` lays out in one figure."""

from collections.abc import Callable
from inspect import signature
from itertools import accumulate
from typing import Any

from matplotlib.figure import Figure

from semibayes.errors import InputError, listing, suggestion, warn
from semibayes.plots.coefficients import coefficient_panels, group_panels
from semibayes.plots.curves import curve_panels
from semibayes.plots.diagnostics import calibration_panels, residual_panels, trace_panels
from semibayes.plots.differences import difference_panels
from semibayes.plots.effects import effect_panels
from semibayes.plots.fans import centile_panels, fan_panels
from semibayes.plots.panels import MOST_PANELS, Panel, lay_out
from semibayes.plots.predictive import predictive_panels
from semibayes.plots.quantile_maps import quantile_map_panels
from semibayes.results.state import FitState

_KINDS: dict[str, Callable[..., list[Panel]]] = {
    "curves": curve_panels,
    "quantile_map": quantile_map_panels,
    "difference": difference_panels,
    "effects": effect_panels,
    "fan": fan_panels,
    "centiles": centile_panels,
    "predictive": predictive_panels,
    "coefficients": coefficient_panels,
    "groups": group_panels,
    "trace": trace_panels,
    "calibration": calibration_panels,
    "residuals": residual_panels,
}


def plot(fit: FitState, what: str | None = None, *, figure: Figure | None = None, **options: Any) -> Figure:
    """Draw `what`: a curve's name, or a kind of plot.

    By default it is the curves or, if there are none, the coefficients. `figure` is an empty figure to draw on in
    place of a new pyplot one. The options are those of the kind's panels, such as `level`, `tau` and `data`.
    """
    if what is None:
        what = "curves" if fit.spec.curves else "coefficients"
    if not isinstance(what, str) or (what not in _KINDS and "(" not in what):
        choices = [*_KINDS, *(curve.block.name for curve in fit.spec.curves)]
        raise InputError(f"There is no plot {what!r}. {suggestion(what, choices)}")
    if what not in _KINDS:
        what, options = "curves", options | {"terms": what}
    allowed = list(signature(_KINDS[what]).parameters)[1:]
    if "data" not in allowed:  # a loaded fit may be given its rows whatever the kind
        options.pop("data", None)
    for name in options.keys() - allowed:
        raise InputError(f"The plot {what!r} has no option {name!r}. Its options are {listing(allowed)}.")
    panels = _KINDS[what](fit, **options)
    counts = list(accumulate(len(panel.parts) for panel in panels))
    kept = sum(count <= MOST_PANELS for count in counts)
    if kept < len(panels):
        warn(f"Only the first {counts[kept - 1]} of {counts[-1]:,} panels are drawn. Choose others by name.")
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    return lay_out(panels[:kept], figure)
