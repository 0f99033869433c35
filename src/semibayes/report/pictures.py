"""The report's pictures, a panel to each so that they reflow on a narrow screen, and the words that explain them."""

import base64
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure

from semibayes.checks import Check
from semibayes.plots.coefficients import coefficient_panels, group_panels
from semibayes.plots.curves import curve_panels
from semibayes.plots.diagnostics import check_panels, residual_panels, trace_panels
from semibayes.plots.fans import fan_axes, fan_panels
from semibayes.plots.panels import MOST_PANELS, MOST_POINTS, Panel, lay_out
from semibayes.plots.quantile_maps import quantile_map_panels, varying_coefficients
from semibayes.results.state import FitState, QuantileState
from semibayes.terms import RandomBlock

_MOST_DIAGNOSTICS = 9


@dataclass(frozen=True)
class Gallery:
    heading: str
    caption: str
    panels: list[Panel]
    most: int = MOST_PANELS

    def pictures(self) -> Iterator[tuple[Panel, str]]:
        """Each panel that is shown, with its SVG file in base 64."""
        for panel in self.panels[: self.most]:
            file = io.BytesIO()
            # The reader's browser draws the text, so it does not matter which letters this machine's fonts lack.
            with style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": ""}]), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
                lay_out([panel], Figure(), columns=1).savefig(file, format="svg", dpi=160, metadata={"Date": None})
            yield panel, base64.b64encode(file.getvalue()).decode()


def estimate_galleries(fit: FitState, data: Any, has_rows: bool) -> Iterator[Gallery]:
    spec, layout = fit.spec, fit.spec.layout
    # Three separate fits would be too few to colour the quantiles between them.
    mapped = isinstance(fit, QuantileState) and len(fit.taus) >= (2 if fit.process else 5)
    if mapped and varying_coefficients(fit):
        caption = (
            "The effect of one more unit of each by= variable: across, along its covariate, and upwards, from low "
            "responses to high. Where it is hatched, the 95% interval includes zero. Under each map is its uncertainty."
        )
        yield Gallery("Effects across the distribution", caption, quantile_map_panels(fit), _MOST_DIAGNOSTICS)
    if spec.curves:
        caption = (
            "Each term's part in the fit, with the others held fixed. Shading is a 95% interval at each point. "
            "A varying coefficient is the effect of one more unit of its by= variable."
        )
        caption += "" if fit.family is None else f" Curves and coefficients are on the {fit.family.link.name} scale."
        if any(len(curve.block.splines) > 1 for curve in spec.curves):
            caption += " A map is blank where there are no rows, and hatched where its interval includes zero."
        caption += " The marks along the bottom show where there are data." * has_rows
        yield Gallery("Curves", caption, curve_panels(fit, data=data))
    if has_rows and fan_axes(layout):
        caption = (
            f"The fitted {fit.estimand} along each covariate, with other numbers at their "
            "medians and factors at their commonest levels. Points marked as adjusted are moved to those same values. "
            f"Shading is a 95% interval for the line, not for a new row. At most {MOST_POINTS:,} rows are drawn."
        )
        yield Gallery("The fit over the data", caption, fan_panels(fit, data=data), _MOST_DIAGNOSTICS)
    if len(spec.linear_names) > layout.formula.intercept:
        caption = "The effect of one more unit, or of a level against its baseline. The dashed line is no effect."
        yield Gallery("Linear terms", caption, coefficient_panels(fit))
    if layout.of(RandomBlock):
        yield Gallery("Groups", "How far each group lies from a typical one.", group_panels(fit))


def check_galleries(fit: FitState, data: Any, check: Check | None) -> Iterator[Gallery]:
    if check is not None and (panels := check_panels(fit, check)):
        subject = (
            "the share τ of the rows lies below the τ quantile"
            if isinstance(fit, QuantileState)
            else "the residuals average zero"
        )
        caption = f"If the model is right, {subject} everywhere. The pale bars show what chance allows."
        yield Gallery("Calibration", caption, panels, _MOST_DIAGNOSTICS)
    if check is not None and not isinstance(fit, QuantileState):
        caption = "A bend suggests a missing term. A changing spread or long tails do not in themselves bias the fit."
        yield Gallery("Residuals", caption, residual_panels(fit, data))
    if fit.posterior.convergence is not None:
        caption = "Chains that have converged overlap, and show no drift."
        yield Gallery("MCMC traces", caption, trace_panels(fit), _MOST_DIAGNOSTICS)
