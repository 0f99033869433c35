"""What `check()` returns."""

from dataclasses import asdict, dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from semibayes.results.printout import Printout

#: The chance that a sound fit fails anywhere within one kind of check, which all of its comparisons share.
FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Finding:
    """`measured` is expected to lie from `lower` to `upper`. A "note" is worth knowing, but needs no action.

    "cannot tell" is within limits so wide that even a gross fault would be.
    """

    check: str
    subject: str
    measure: str
    measured: float
    lower: float = -np.inf
    upper: float = np.inf
    status: Literal["ok", "note", "cannot tell", "problem"] = "ok"
    advice: str = ""

    @property
    def expected(self) -> str:
        if np.isfinite([self.lower, self.upper]).all():
            return f"{brief(self.lower)} to {brief(self.upper)}"
        return f"at most {brief(self.upper)}" if np.isfinite(self.upper) else f"at least {brief(self.lower)}"


def judged(
    check: str, subject: str, measure: str, measured: float, limits: tuple[float, float], advice: str, blind: str = ""
) -> Finding:
    """The advice is kept only if the measure is outside its limits. `blind` says why they are too wide, if they are."""
    found = (check, subject, measure, float(measured), float(limits[0]), float(limits[1]))
    if not limits[0] <= measured <= limits[1]:
        return Finding(*found, "problem", advice)
    return Finding(*found, "cannot tell", blind) if blind else Finding(*found)


def brief(value: float) -> str:
    return (
        f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.4g}" if 0.99 < abs(value) < 1.1 else f"{value:z.3g}"
    )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Check(Printout):
    """The findings, and the tables behind them: see docs/checking.md.

    `shares` and `crossings` are empty for a mean fit, and `residuals` for a quantile fit.
    """

    findings: pd.DataFrame
    shares: pd.DataFrame = field(default_factory=pd.DataFrame)
    residuals: pd.DataFrame = field(default_factory=pd.DataFrame)
    crossings: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def of(cls, findings: list[Finding], facts: list[tuple[str, str]], **tables: pd.DataFrame) -> "Check":
        problems = sum(finding.status == "problem" for finding in findings)
        verdict = f"{problems} problem{'s' * (problems > 1)} found" if problems else "no problem found"
        if blind := sum(finding.status == "cannot tell" for finding in findings):
            verdict += f", {'and' if problems else 'but'} {blind} of {len(findings)} cannot tell"
        printed: dict[str, list[list[str]]] = {}
        for finding in findings:
            status = finding.status.upper() if finding.status == "problem" else finding.status
            row = [finding.subject, finding.measure, brief(finding.measured), finding.expected, status]
            printed.setdefault(finding.check.capitalize(), []).append(row)
        columns = ["", "measure", "measured", "expected", "status"]
        urgent_first = sorted(findings, key=lambda finding: finding.status != "problem")
        return cls(
            f"Checks: {verdict}",
            tuple(facts),
            tuple((heading, pd.DataFrame(rows, columns=columns)) for heading, rows in printed.items()),
            tuple(dict.fromkeys(finding.advice for finding in urgent_first if finding.advice)),
            findings=pd.DataFrame(map(asdict, findings), columns=list(Finding.__annotations__)),
            **tables,
        )

    @property
    def problems(self) -> pd.DataFrame:
        return self.findings[self.findings["status"] == "problem"]

    @property
    def ok(self) -> bool:
        return self.problems.empty
