"""A fit as one self-contained HTML page: what was found, and then the pictures, estimates and checks."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from semibayes.checks import Check
from semibayes.checks import check as check_fit
from semibayes.errors import InputError
from semibayes.report.findings import findings
from semibayes.report.pages import render
from semibayes.report.pictures import check_galleries, estimate_galleries
from semibayes.results.anova import anova
from semibayes.results.digits import p_text
from semibayes.results.questions import curve_tests
from semibayes.results.state import FitState
from semibayes.results.summary import condensed, summary
from semibayes.results.wide import across, shown_series
from semibayes.tables.output import PathLike, atomic_write


def write_report(fit: FitState, path: PathLike, data: Any = None, reword: Callable[[str], str] = str) -> None:
    """A loaded fit with no `data` gets the parts that need no rows. `reword` puts advice in its reader's terms."""
    with atomic_write(path) as draft:  # a path that cannot be written fails before the work
        has_rows = data is not None or fit.sample is not None
        check, unchecked = _checked(fit, data, has_rows)
        printout, doubts, tests = summary(fit, 0.95), condensed(fit.doubts), anova(fit)
        page = render(
            "report/report.html",
            fit=fit,
            found=findings(fit, tests),
            summary=printout,
            remarks=[note for note in printout.notes if note not in doubts],
            doubts=[reword(doubt) for doubt in doubts],
            check=check,
            advice=[reword(note) for note in condensed(check.notes if check else ())],
            unchecked=reword(unchecked),
            tests=list(_test_tables(fit, tests)),
            galleries=estimate_galleries(fit, data, has_rows),
            diagnostics=check_galleries(fit, data, check),
        )
        draft.write_text(page, "utf-8", errors="backslashreplace")


def _checked(fit: FitState, data: Any, has_rows: bool) -> tuple[Check | None, str]:
    """The checks, or why there are none."""
    if not has_rows:
        return None, "A saved fit holds no rows. For the checks and the pictures of the data, pass them as data=."
    fit.rows(data)  # bad rows are an error, and no mere reason to leave the checks out
    try:
        return check_fit(fit, data), ""
    except InputError as error:
        return None, str(error)


def _test_tables(fit: FitState, tests: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    if not (tests := tests.dropna()).empty:
        wide = tests.pivot(index="term", columns="hypothesis", values="p_value").loc[tests["term"].unique()]
        order = [name for name in ("zero", "constant", "parallel") if name in wide]
        yield f"Tests of the terms{', over all quantiles' * bool(fit.keys)}", wide[order].map(p_text).reset_index()
    shown = shown_series(fit)
    some = fit.at([fit.keys["tau"][index] for index in shown.values()]) if len(shown) < len(fit.posterior.mean) else fit
    if not (curves := curve_tests(some, None).dropna()).empty:
        curves = curves.assign(p=curves["p_value"].map(p_text))
        yield "Tests of the curves", across(curves, ["term", "hypothesis"], "p", list(shown))
