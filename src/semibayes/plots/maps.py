"""An estimate in colour over two axes, paled and hatched where it may be zero, with its uncertainty beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from semibayes.plots import panels
from semibayes.plots.panels import Panel

_VAGUE = 3  # times the median SD: an estimate that is less sure than this does not set the colours
_HATCH = "////"


@dataclass(frozen=True)
class Maps:
    """Maps with the same axes and colours. Values are (estimate, sd, lower and upper; y; x), or NaN if blank."""

    mesh: Sequence[np.ndarray]
    labels: Sequence[str]
    meaning: str
    interval: str  # its name, in the legend
    every: np.ndarray  # the values of all the maps, with any axes after the first

    def panel(self, title: str, values: np.ndarray, rows: Sequence[np.ndarray] = ()) -> Panel:
        x, y = self.labels
        doubt = Panel(f"{title}: uncertainty", x, y, partial(self._draw_sds, values[1], rows))
        return Panel(title, x, y, partial(self._draw_estimates, values), beside=doubt)

    def _draw_estimates(self, values: np.ndarray, axes: Axes) -> None:
        estimate, _, lower, upper = values
        sure = self._sure()[0]
        steps = _steps(sure.min(), sure.max(), 18)
        middles = (steps[1:] + steps[:-1]) / 2
        middles = np.r_[steps[0] - (middles[0] - steps[0]), middles, steps[-1] + (steps[-1] - middles[-1])]
        # Red is above zero and blue below. Where all is of one sign, the palest goes to the least, for contrast.
        sizes = np.abs(middles)
        floor = sizes.min() if middles[0] * middles[-1] > 0 else 0
        depths = np.sign(middles) * (0.06 + 0.8 * (sizes - floor) / (sizes.max() - floor))
        self._fill(axes, estimate, steps, mpl.colormaps["RdBu_r"](0.5 + depths / 2), self.meaning)
        margin = np.clip(np.maximum(lower, -upper), -np.ptp(steps), np.ptp(steps))  # below 0, the interval holds 0
        if (margin <= 0).any():
            limits = [-2 * np.ptp(steps), 0]
            axes.contourf(*self.mesh, margin, limits, colors="white", alpha=0.4)  # apart, or SVG fades the hatch
            with mpl.rc_context({"hatch.color": "#333333", "hatch.linewidth": 0.5}):
                axes.contourf(*self.mesh, margin, limits, colors="none", hatches=[_HATCH])
                label = f"{self.interval} includes 0"
                axes.add_artist(Rectangle((0, 0), 0, 0, fill=False, hatch=_HATCH, linewidth=0, label=label))
            if (margin > 0).any():
                axes.contour(*self.mesh, margin, [0], colors="#333333", linewidths=0.6)

    def _draw_sds(self, sds: np.ndarray, rows: Sequence[np.ndarray], axes: Axes) -> None:
        steps = _steps(0, self._sure()[1].max(), 10)
        colours = mpl.colormaps["Purples"](np.linspace(0.08, 0.8, len(steps) + 1))
        self._fill(axes, np.minimum(sds, 100 * steps[-1]), steps, colours, "standard deviation")
        if rows:
            axes.autoscale(False)
            panels.draw_points(axes, *rows, color="black", s=3)

    def _sure(self) -> np.ndarray:
        """(2, point): the estimates and SDs that set the colours."""
        known = self.every[:2, np.isfinite(self.every[1])]
        if known.size:
            return known[:, known[1] <= _VAGUE * np.median(known[1])]
        estimates = self.every[0, np.isfinite(self.every[0])]  # censoring leaves none of them determined
        return np.array([estimates, np.abs(estimates)]) if estimates.size else np.zeros((2, 1))

    def _fill(self, axes: Axes, heights: np.ndarray, steps: np.ndarray, colours: np.ndarray, meaning: str) -> None:
        """`colours` has one for each step between, and one for beyond each end."""
        below, above = bool((heights < steps[0]).any()), bool((heights > steps[-1]).any())
        extend = ("neither", "min", "max", "both")[below + 2 * above]
        used = colours[1 - below : len(colours) - 1 + above]
        filled = axes.contourf(*self.mesh, heights, steps, colors=used, extend=extend)
        filled.set_edgecolor("face")  # or a vector file shows seams
        bar = axes.figure.colorbar(filled, label=panels.wrapped(meaning, 34))
        bar.outline.set_visible(False)  # type: ignore[operator]


def _steps(low: float, high: float, most: int) -> np.ndarray:
    return np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high))
