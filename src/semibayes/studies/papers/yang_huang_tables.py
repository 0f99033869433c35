"""Yang & Huang's two tables from our scores, beside the printed ones, and the tables that they leave out."""

from pathlib import Path

import numpy as np
import pandas as pd

from semibayes.studies.papers.averages import averages, ratio_of_means
from semibayes.studies.papers.yang_huang import COMPARED_SIZE, COMPARED_TAUS, CURVES, ERRORS, METHODS, SLOPES

_CELL = ["n", "error", "tau", "parameter", "method"]
# Fisher's information for the errors' location: (v + 1) / (v + 3) for t(v). The density of chi-square(2) jumps at zero,
# so it has no such bound.
_INFORMATION = {"normal": 1.0, "t3": 2 / 3}


def _printed(number: int, keys: list[str]) -> pd.DataFrame:
    table = pd.read_csv(Path(__file__).with_name(f"printed_table{number}.csv"))
    return table.rename(columns=lambda name: name if name in keys else f"printed_{name}")


def _in_order(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    ranks = {name: rank for names in (ERRORS, METHODS) for rank, name in enumerate(names)}
    return table.sort_values(
        keys, key=lambda c: c.map(ranks) if c.name in ("error", "method") else c, ignore_index=True
    )


def table1(scores: pd.DataFrame) -> pd.DataFrame:
    """The slopes' estimates over the data sets, under normal errors."""
    keys = ["tau", "parameter", "n", "method"]
    estimates = scores[scores["parameter"].isin(SLOPES) & (scores["error"] == "normal")].groupby(keys)["estimate"]
    table = estimates.agg(["mean", "sem", "median", "min", "max", "size"]).reset_index()
    table = table.rename(columns={"sem": "mean_mcse", "size": "replicates"})
    table.insert(2, "true_value", table["parameter"].map({name: truth for name, (_, truth) in SLOPES.items()}))
    printed = _printed(1, keys).drop(columns="printed_true_value").assign(method="pspline")
    return _in_order(table.merge(printed, "left", keys), ["method", "n", "tau", "parameter"])


def table2(scores: pd.DataFrame) -> pd.DataFrame:
    """`sd` is the estimates' over the data sets, and `posterior_sd` the average that the fits report."""
    slopes = scores[scores["parameter"].isin(SLOPES)]
    slopes = slopes.assign(miss=slopes["estimate"] - slopes["parameter"].map(lambda name: SLOPES[name][1]))
    columns = {"mse": "squared_error", "bias": "miss", "posterior_sd": "posterior_sd", "coverage": "coverage"}
    table = averages(slopes, _CELL, columns)
    table.insert(len(_CELL) + 2, "sd", table["bias_mcse"] * np.sqrt(table["replicates"]))
    table["cramer_rao"] = cramer_rao(table["n"], table["error"])
    return _in_order(table.merge(_printed(2, _CELL), "left", _CELL[1:]), _CELL)


def cramer_rao(n: pd.Series | int, error: pd.Series) -> pd.Series:
    """The least variance of an unbiased slope, were the curves and the error law known. Each x has variance 1."""
    return 1 / (n * error.map(_INFORMATION).astype(float))


def printed_below_bound() -> tuple[int, int]:
    """How many printed MSEs lie below the bound at the larger n, and how many have a bound."""
    printed = _printed(2, _CELL)
    bound = cramer_rao(COMPARED_SIZE, printed["error"])
    return int((printed["printed_mse"] < bound).sum()), int(bound.count())


def curve_table(scores: pd.DataFrame) -> pd.DataFrame:
    columns = {"mse": "squared_error", "coverage": "coverage", "width": "width"}
    return _in_order(averages(scores[scores["parameter"].isin(CURVES)], _CELL, columns), _CELL)


def overview(scores: pd.DataFrame) -> pd.DataFrame:
    """Each method over the cells of Table 2. `ratio` is of its MSE to the P-spline's on the same data sets."""
    common = scores[(scores["n"] == COMPARED_SIZE) & scores["tau"].isin(COMPARED_TAUS)]
    common = common.assign(part=np.where(common["parameter"].isin(SLOPES), "slopes", "curves"))
    table = averages(common, ["part", "method"], {"mse": "squared_error", "coverage": "coverage", "width": "width"})
    errors = common.set_index(["part", "error", "tau", "parameter", "replicate", "method"])["squared_error"].unstack()
    errors = errors.reindex(columns=list(METHODS))
    ratios = []
    for part, method in zip(table["part"], table["method"], strict=True):
        pair = pd.DataFrame({"top": errors.loc[part, method], "bottom": errors.loc[part, "pspline"]})
        each = pair.dropna().groupby("replicate").mean()
        ratios.append(ratio_of_means(each["top"], each["bottom"]))
    table[["ratio", "ratio_mcse"]] = np.reshape(ratios, (-1, 2))
    return _in_order(table, ["method"]).sort_values("part", ascending=False, kind="stable", ignore_index=True)
