"""What the summary, the report and a paper's table share: a few quantiles in columns, and the names of baselines."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from semibayes.design import Spec
from semibayes.results.groups import variance_components
from semibayes.results.state import FitState
from semibayes.terms import LinearBlock

_POSITIONS = np.array([0.1, 0.25, 0.5, 0.75, 0.9])


def shown_series(fit: FitState) -> dict[str, int]:
    """The heading and the position of each series or, of more than five, of five that are spread among them."""
    count = len(fit.posterior.mean)
    spread = np.round(_POSITIONS * (count + 1) - 1).astype(int).tolist()
    headings = series_headings(fit)
    return {headings[index]: index for index in (spread if count > len(spread) else range(count))}


def series_headings(fit: FitState) -> list[str]:
    return [tau_heading(tau) for tau in fit.keys.get("tau", ())] or ["mean"]


def tau_heading(tau: float) -> str:
    return f"tau={tau:.12g}"


def across(table: pd.DataFrame, labels: Sequence[str], value: str, columns: Sequence[str]) -> pd.DataFrame:
    """A long table's `value` with its quantiles in those `columns`, and its rows in their first order."""
    series = table["tau"].map(tau_heading) if "tau" in table else "mean"
    wide = table.assign(series=series).pivot(index=list(labels), columns="series", values=value)
    return (
        table[list(labels)]
        .drop_duplicates()
        .join(wide.reindex(columns=list(columns)), on=list(labels))
        .reset_index(drop=True)
    )


def baselines(spec: Spec) -> dict[str, str]:
    """The level that has no coefficient, for each factor that has one."""
    return {
        label: spec.layout.levels[label][0]
        for block in spec.layout.of(LinearBlock)
        for axis, label in enumerate(block.factors)
        if (block.cells.take(0, axis) < 0).all()
    }


def group_spreads(fit: FitState, columns: Sequence[str]) -> pd.DataFrame:
    """`term`, `groups` and `measure`, which names an SD or a correlation, and then those `columns`."""
    table = variance_components(fit)
    labels = [name for name in ("term", "tau", "groups", "effect") if name in table]
    long = table.melt(labels, var_name="kind", ignore_index=False).dropna(subset="value").sort_index(kind="stable")
    long["measure"] = [
        f"SD of {effect}" if kind == "sd" else kind.replace("with", f"of {effect} with", 1)
        for effect, kind in zip(long["effect"], long["kind"], strict=True)
    ]
    return across(long, ["term", "groups", "measure"], "value", columns)
