"""Averages over data sets, each with its Monte Carlo standard error."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd


def averages(scores: pd.DataFrame, by: Sequence[str], columns: Mapping[str, str]) -> pd.DataFrame:
    """For each name and score in `columns`, NAME and NAME_mcse. A replicate's rows are averaged first."""
    each = scores.groupby([*by, "replicate"], sort=False)[list(dict.fromkeys(columns.values()))].mean()
    groups = each.groupby(level=list(by), sort=False)
    means, errors = groups.mean(), groups.sem()
    table = pd.DataFrame(index=means.index)
    for name, column in columns.items():
        table[name], table[f"{name}_mcse"] = means[column], errors[column]
    return table.assign(replicates=groups.size()).reset_index()


def ratio_of_means(top: pd.Series, bottom: pd.Series) -> tuple[float, float]:
    """With its standard error by the delta method, for scores on the same data sets."""
    top, bottom = top.align(bottom, join="inner")
    ratio = top.mean() / bottom.mean()
    return float(ratio), float((top - ratio * bottom).sem() / bottom.mean())


def shown(table: pd.DataFrame, name: str, decimals: int) -> list[str]:
    """A column as text, with its standard error if the table has one: 0.0123 (0.0017)."""
    both = table.reindex(columns=[name, f"{name}_mcse"]).to_numpy(float)
    return [
        "" if np.isnan(value) else f"{value:z.{decimals}f}" + ("" if np.isnan(error) else f" ({error:.{decimals}f})")
        for value, error in both
    ]
