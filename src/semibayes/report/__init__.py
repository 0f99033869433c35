"""A fit as one self-contained HTML page: the model, its estimates, pictures and checks."""

from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from semibayes import __version__
from semibayes.checks import check as check_fit
from semibayes.report.pictures import check_galleries, estimate_galleries
from semibayes.results.printout import formatted
from semibayes.results.questions import curve_tests
from semibayes.results.state import FitState
from semibayes.results.summary import summary
from semibayes.tables.output import PathLike, atomic_write


def write_report(fit: FitState, path: PathLike, data: Any = None) -> None:
    """A loaded fit with no `data` gets the parts that need no rows."""
    pages = Environment(
        loader=PackageLoader("semibayes.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["formatted"] = formatted
    with atomic_write(path) as draft:  # a path that cannot be written fails before the work
        has_rows = data is not None or fit.sample is not None
        check = check_fit(fit, data) if has_rows and fit.family is None else None
        page = pages.get_template("report.html").render(
            fit=fit,
            summary=summary(fit, 0.95),
            check=check,
            has_rows=has_rows,
            curve_tests=_curve_tests(fit),
            galleries=estimate_galleries(fit, data, has_rows),
            diagnostics=check_galleries(fit, data, check),
            version=__version__,
        )
        draft.write_text(page, "utf-8", errors="backslashreplace")


def _curve_tests(fit: FitState) -> pd.DataFrame:
    tests = curve_tests(fit, None).dropna()
    p_values = ["< 0.001" if p < 0.001 else f"{p:.3f}" for p in tests["p_value"]]
    return tests.drop(columns=["statistic", "p_value"]).assign(p=p_values)
