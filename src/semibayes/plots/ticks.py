"""Ticks whose labels never overprint, whatever size the figure is given."""

from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import AutoLocator, Locator

_LETTER = 0.64  # a digit's width, in font sizes


class _Spaced(Locator):
    """Keeps every so many of the usual ticks, counting from zero or else from the longest label, such as a year."""

    def __call__(self) -> Any:
        axis: Any = self.axis
        ticks = np.asarray(super().__call__())
        if axis.axis_name != "x" or len(ticks) < 2:
            return ticks
        lengths = [len(label) for label in axis.get_major_formatter().format_ticks(ticks)]
        needed = (max(lengths) + 1) * _LETTER * axis.majorTicks[0].label1.get_size() * axis.figure.dpi / 72
        room = np.median(np.diff(ticks)) / np.ptp(axis.get_view_interval()) * axis.axes.bbox.width
        step, kept = int(np.ceil(needed / room)), np.argmin(np.abs(ticks)) if 0 in ticks else np.argmax(lengths)
        return ticks[kept % step :: step]


class _Numbers(_Spaced, AutoLocator):
    pass


class _Dates(_Spaced, dates.AutoDateLocator):
    pass


def space_ticks(axes: Axes) -> None:
    """Ticks that were placed by hand stay as they are."""
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_locator(), dates.AutoDateLocator):
            first, last = axis.get_data_interval()
            times_of_day = 0 <= first < last <= 1  # which are held as times on 1970-01-01
            locator = _Dates(minticks=3, maxticks=8)
            axis.set_major_locator(locator)
            axis.set_major_formatter(
                dates.DateFormatter("%H:%M") if times_of_day else dates.ConciseDateFormatter(locator)
            )
        elif type(axis.get_major_locator()) is AutoLocator:
            axis.set_major_locator(_Numbers())
