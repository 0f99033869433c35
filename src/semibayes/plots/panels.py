"""What all pictures share: the panel, its layout, and the look."""

import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from semibayes.design.layout import Layout
from semibayes.errors import InputError
from semibayes.formula import Call
from semibayes.plots.ticks import space_ticks
from semibayes.results.state import FitState, QuantileState

MOST_PANELS = 36
# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, ORANGE = COLOURS[:2]
GREY = "#6b6b6b"
REFERENCE: Any = {"color": GREY, "linewidth": 0.7, "linestyle": (0, (4, 3)), "zorder": 1}  # a line to compare with

_PANEL_INCHES = (4.2, 3.2)
MOST_POINTS = 5000
MOST_LINES = 19
_SHORT = (0, (1.8, 0.7))
_DASHES = (("-",), ("-", "--"), ("--", "-", _SHORT), ("--", "-", "-.", _SHORT), ("--", "-.", "-", "-.", _SHORT))
_STYLE: Any = {
    "axes.formatter.limits": (-4, 7),
    "axes.labelsize": 10,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
}


@dataclass(frozen=True)
class Panel:
    """`draw` fills the axes. The artists that it labels go into the figure's one legend."""

    title: str
    xlabel: str
    ylabel: str
    draw: Callable[[Axes], None]
    same_scales: bool = False  # as the panel before it
    beside: "Panel | None" = None  # its other half, such as its uncertainty, which is never parted from it
    finish: Callable[[Axes], None] | None = None  # once all the panels are drawn, and shared scales are settled

    @property
    def parts(self) -> list["Panel"]:
        return [self] if self.beside is None else [self, self.beside]


def _places(panels: Sequence[Panel], columns: int | None) -> tuple[dict[int, Panel], int]:
    """Each part by its place in reading order, and the number of columns."""
    count = sum(len(panel.parts) for panel in panels)
    if columns is None and count > len(panels):
        columns = count if count <= 3 else 2 if count <= 8 else 4
    elif columns is None:
        columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 4
    places: dict[int, Panel] = {}
    for panel in panels:
        first = max(places, default=-1) + 1
        first += panel.beside is not None and columns > 1 and (first + 1) % columns == 0
        places |= dict(enumerate(panel.parts, first))
    return places, columns


def lay_out(panels: Sequence[Panel], figure: Figure, columns: int | None = None) -> Figure:
    places, columns = _places(panels, columns)
    rows = max(places) // columns + 1
    legend: dict[str, Any] = {}
    with mpl.rc_context(_STYLE):
        figure.set_layout_engine("constrained", h_pad=0.06, w_pad=0.1)
        drawn: list[Axes] = []
        for place, panel in places.items():
            partner = drawn[-1] if panel.same_scales and drawn else None
            drawn.append(axes := figure.add_subplot(rows, columns, place + 1, sharex=partner, sharey=partner))
            panel.draw(axes)
            width = 42 if axes is figure.axes[-1] else 36  # a colour bar takes room
            title = "\n".join(wrapped(line, width) for line in panel.title.split("\n"))
            axes.set(title=title, xlabel=wrapped(panel.xlabel, 46), ylabel=wrapped(panel.ylabel, 34))
        for panel, axes in zip(places.values(), drawn, strict=True):
            if panel.finish is not None:
                panel.finish(axes)
            space_ticks(axes)
            handles, labels = axes.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
        legend_rows = _add_legend(figure, legend, columns) if legend else 0
        figure.set_size_inches(columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1] + 0.25 * legend_rows)
        for text in figure.findobj(Text):
            if not text.get_text().isascii():
                text.set_fontfamily([*text.get_fontfamily(), *_fallback_fonts(text.get_text())])
    return figure


def _add_legend(figure: Figure, entries: dict[str, Any], columns: int) -> int:
    """In as few lines as fit below that many columns of panels. Returns their number."""
    lines = -(-sum(len(name) + 6 for name in entries) // (54 * columns))
    across = -(-len(entries) // lines)
    ordered = sorted(entries, key=lambda name: not name.startswith("τ"))
    names = [name for column in range(across) for name in ordered[column::across]]  # to read by rows
    place: Any = "outside lower center"
    figure.legend([entries[name] for name in names], names, loc=place, ncols=across, columnspacing=1, handletextpad=0.5)
    return lines


def wrapped(text: str, width: int, lines: int = 3) -> str:
    """Text that is too long even so loses its middle, as names tend to differ at their ends."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    wide = sum(unicodedata.east_asian_width(letter) == "W" for letter in text)
    width = round(width / (1 + wide / max(len(text), 1)))
    half = (width * lines - 1) // 2
    text = text if len(text) <= width * lines else f"{text[:half]}…{text[-half:]}"
    return textwrap.fill(text, width, break_on_hyphens=False).replace("$", r"\$")  # or it would start mathematics


def _fallback_fonts(text: str) -> list[str]:
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    families = (
        _family_with(letter) for letter in text if letter.isprintable() and not usual.get_char_index(ord(letter))
    )
    return [family for family in dict.fromkeys(families) if family]


@cache
def _family_with(letter: str) -> str | None:
    """An installed font with a letter that the usual one lacks, as it lacks all of Chinese."""
    upright = (font for font in font_manager.fontManager.ttflist if font.style == "normal")
    for font in sorted(upright, key=lambda font: ("Sans" not in font.name, font.name)):
        try:
            if "Last Resort" not in font.name and font_manager.get_font(font.fname).get_char_index(ord(letter)):
                return font.name
        except OSError:  # removed since matplotlib listed it
            continue
    return None


@dataclass(frozen=True)
class Series:
    """One quantile, or the mean, as it is drawn."""

    index: int
    colour: Any
    dashes: Any  # tells lines apart where they coincide, and in grey print
    label: str | None
    banded: bool
    bold: bool = True


LONE = Series(0, BLUE, "-", None, banded=True)


def chosen_quantiles(fit: FitState, tau: Any) -> list[int]:
    if tau is None:
        return list(range(len(fit.posterior.mean)))
    if not isinstance(fit, QuantileState):
        raise InputError(f"tau={tau!r} was not fitted. This is a mean fit.")
    chosen = sorted({fit.position(value) for value in np.ravel(np.array(tau, object))})
    if not chosen:
        raise InputError("tau must name at least one quantile.")
    return chosen


def mapped_quantiles(fit: FitState, tau: Any) -> list[int]:
    """Each has a figure's row to itself, so there are three at most unless more are asked for."""
    return ends_and_middle(chosen_quantiles(fit, None)) if tau is None else chosen_quantiles(fit, tau)


def quantile_series(fit: FitState, tau: Any) -> list[Series]:
    """Colours run from dark to light as tau rises. Many quantiles get few bands, which would hide each other."""
    chosen = chosen_quantiles(fit, tau)
    if len(chosen) > MOST_LINES:  # the ends, and those nearest to round steps between them
        taus = np.array(fit.keys["tau"])[chosen]
        steps = np.r_[0, np.arange(1, 10) / 10, 1] if np.ptp(taus) > 0.5 else np.linspace(taus[0], taus[-1], 11)
        chosen = sorted({chosen[np.abs(taus - step).argmin()] for step in steps})
    marked = chosen if len(chosen) <= 5 else ends_and_middle(chosen)
    banded = ends_and_middle(chosen) if len(chosen) <= 5 else marked[1:2]
    colours = mpl.colormaps["viridis"](np.linspace(0.03, 0.72, len(chosen))) if len(chosen) > 1 else [BLUE]
    dashes = dict(zip(marked, _DASHES[len(marked) - 1], strict=True))
    return [
        Series(i, colour, dashes.get(i, "-"), tau_label(fit, i) if i in marked else None, i in banded, i in marked)
        for i, colour in zip(chosen, colours, strict=True)
    ]


def ends_and_middle(chosen: list[int]) -> list[int]:
    return sorted({chosen[0], chosen[len(chosen) // 2], chosen[-1]})


def tau_label(fit: FitState, index: int) -> str | None:
    return None if not isinstance(fit, QuantileState) else f"τ = {fit.taus[index]:g}"


def titled(name: str, fit: FitState, index: int) -> str:
    return name if not isinstance(fit, QuantileState) else f"{name}, {tau_label(fit, index)}"


def interval_name(level: float, simultaneous: bool = False) -> str:
    return f"{100 * level:g}% {'simultaneous band' if simultaneous else 'interval'}"


def outcome_name(fit: FitState, scale: str) -> str:
    response = fit.spec.layout.formula.response
    undone = scale == "original" and isinstance(response.expression, Call)
    return response.label.partition("(")[2][:-1] if undone else response.label


def names_of(terms: str | Iterable[str]) -> list[str]:
    names = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms]
    if not names:
        raise InputError("Name at least one term or column to plot.")
    return [str(name) for name in names]


def draw_points(axes: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    """As pixels, which keeps a vector file small, and the fainter the more there are."""
    crowd = min(1.0, 150 / max(len(x), 1))
    style = {"color": GREY, "linewidths": 0, "s": 4 + 10 * crowd**0.5, "alpha": 0.15 + 0.5 * crowd**0.5} | style
    axes.scatter(x, y, rasterized=True, zorder=1.5, **style)


def some_rows(count: int) -> np.ndarray:
    """All the rows, or a fixed random choice of as many as a picture can show."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, MOST_POINTS), replace=False))


def on_axis(layout: Layout, label: str, values: np.ndarray) -> np.ndarray:
    """Times as times, on the column's own clock."""
    return np.round(values * 86400e3).astype("datetime64[ms]") if label in layout.zones else values
