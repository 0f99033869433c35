"""The table of one fit or several, for a paper."""

from collections.abc import Mapping, Sequence
from typing import Any

from semibayes.api.fits import Fit
from semibayes.errors import InputError
from semibayes.results.side_by_side import side_by_side
from semibayes.settings import Taus, check_choice, check_count
from semibayes.tables.text import TextFrame


def table(
    fits: Fit | Sequence[Fit] | Mapping[str, Fit],
    level: float = 0.95,
    *,
    show: str | None = None,
    ratios: bool = False,
    decimals: int | None = None,
    tau: Taus | None = None,
) -> TextFrame:
    """Set fits side by side: a row for each term, and a column for each fit and quantile.

    Parameters
    ----------
    fits : Fit, list or dict
        A dict's keys head the columns. A list's fits are numbered.
    level : float, default 0.95
        The probability that each interval holds.
    show : {"sd", "interval"}, optional
        What follows each estimate. Left out, it is the SD, or for ratios the interval.
    ratios : bool, default False
        Whether to give odds, rate or mean ratios. Every fit must then have a family.
    decimals : int, optional
        Left out, a fit's reach the second significant digit of its least SD.
    tau : float or sequence of float, optional
        The quantiles to show, in place of each quantile fit's own.

    Returns
    -------
    pandas.DataFrame
        Of text. Its `to_latex`, `to_markdown`, `to_html`, `to_excel` and `to_csv` escape the names in it.
    """
    named: dict[str, Any]
    if isinstance(fits, Mapping):
        named = {str(name): fit for name, fit in fits.items()}
    elif isinstance(fits, list | tuple):
        named = {f"({number})": fit for number, fit in enumerate(fits, 1)}
    else:
        named = {"": fits}
    if not named:
        raise InputError("A table needs at least one fit.")
    for fit in named.values():
        if not isinstance(fit, Fit):
            raise InputError(f"A table is made from a fit, or a list or dict of fits, not a {type(fit).__name__}.")
    if show is not None:
        check_choice("show", show, ("interval",) if ratios else ("sd", "interval"))
    if decimals is not None:
        check_count("decimals", decimals, 0, 15)
    if tau is not None and not any(fit.taus for fit in named.values()):
        raise InputError("tau is for quantile fits, and these are all of the mean.")
    states = {name: fit.state.at(tau if fit.taus else None) for name, fit in named.items()}
    return side_by_side(states, level, ratios or show == "interval", ratios, decimals)
