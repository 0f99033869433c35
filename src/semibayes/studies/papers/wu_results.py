"""The write-up of the simulation of Wu's theorem."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from semibayes.plots.panels import BLUE, ORANGE, Panel
from semibayes.studies.papers.averages import averages, ratio_of_means, shown
from semibayes.studies.papers.write_up import Section, WriteUp
from semibayes.studies.papers.wu import CORRELATIONS, ESTIMATORS, FORMULA, RHOS, ROWS, WRONG_CORRELATIONS, WRONG_RHO

FILES = ("traces.csv", "matrices.csv", "wrong_prior.csv", "figure1.png", "figure2.png")
_CELL = ["rho", "correlation", "shift"]
_SOURCES = {name: name for name in ("simulated", "theorem", "exact")}
_NAMES = {"profile": "profile", "bayes": "Bayes"}


def write_up(scores: pd.DataFrame) -> WriteUp:
    matrices = averages(scores, [*_CELL, "estimator", "row", "column"], _SOURCES)
    matrices = matrices.drop(columns=["theorem_mcse", "exact_mcse"])
    traces = trace_table(scores, matrices)
    right = traces[traces["shift"] == 0].sort_values(["correlation", "rho"], ignore_index=True)
    wrong = traces[(traces["rho"] == WRONG_RHO) & traces["correlation"].isin(WRONG_CORRELATIONS)]
    wrong = wrong.sort_values(["correlation", "shift"], ignore_index=True)
    facts = (
        ("Data", f"{ROWS} rows of y = x′β + sin(2πz₁) + (1 − 2z₂)² − 1/3 + N(0, 1), with three equally correlated x"),
        ("β", "drawn for each data set from N((1, 2, −1), I/ρ), which is the prior"),
        ("Fit", f"{FORMULA}, with σ = 1 known"),
    )
    sections = [_traces(right), _wrong(wrong), *_figures(right, wrong), _matrices(matrices[matrices["shift"] == 0])]
    tables = {"traces": right, "wrong_prior": wrong, "matrices": matrices}
    return WriteUp("Wu (2017): the linear Bayes estimator against profile least squares", facts, sections, tables)


def trace_table(scores: pd.DataFrame, matrices: pd.DataFrame) -> pd.DataFrame:
    """For each setting: the MSE matrices' traces, their ratio, and the least eigenvalue of their difference."""
    rows, entries = [], matrices.groupby(_CELL)
    for cell, own in scores[scores["row"] == scores["column"]].groupby(_CELL):
        each = own.groupby(["estimator", "replicate"])[list(_SOURCES)].sum()
        row = dict(zip(_CELL, cell, strict=True))
        for name in ESTIMATORS:
            means = each.loc[name].mean()
            row |= {name: means["simulated"], f"{name}_mcse": each.loc[name]["simulated"].sem()}
            row |= {f"{name}_theorem": means["theorem"], f"{name}_exact": means["exact"]}
        row["ratio"], row["ratio_mcse"] = ratio_of_means(
            *(each.loc[name]["simulated"] for name in ("bayes", "profile"))
        )
        profile, bayes = (
            entries.get_group(cell)
            .query(f"estimator == '{name}'")
            .pivot(index="row", columns="column", values="simulated")
            for name in ESTIMATORS
        )
        row["least_eigenvalue"] = np.linalg.eigvalsh((profile - bayes).fillna(0), "U")[0]
        warned = own.groupby("replicate")["warned"].mean()
        rows.append(row | {"warned": warned.mean(), "warned_mcse": warned.sem(), "replicates": len(warned)})
    return pd.DataFrame(rows)


def _numbers(table: pd.DataFrame, *names: str) -> pd.DataFrame:
    return pd.DataFrame({name.replace("rho", "ρ"): [f"{value:g}" for value in table[name]] for name in names})


def _traces(table: pd.DataFrame) -> Section:
    view = _numbers(table, "correlation", "rho")
    for name, label in _NAMES.items():
        view[label], view[f"{label}: theorem"] = shown(table, name, 4), shown(table, f"{name}_theorem", 4)
    view["Bayes / profile"] = shown(table, "ratio", 3)
    text = (
        "The traces of the simulated MSE matrices, with Monte Carlo standard errors in brackets, beside those of "
        "σ²G⁻¹ and σ²(G + ρI)⁻¹ averaged over the same data sets. "
        f"The Bayes estimator's is the smaller in {(table['ratio'] < 1).sum()} of {len(table)} settings."
    )
    return Section("When the prior is right", text, view, main=True)


def _wrong(table: pd.DataFrame) -> Section:
    view = _numbers(table, "correlation", "shift")
    view["profile"], view["Bayes"] = shown(table, "profile", 4), shown(table, "bayes", 4)
    view["Bayes: theorem"], view["Bayes: exact"] = shown(table, "bayes_theorem", 4), shown(table, "bayes_exact", 4)
    view["Bayes / profile"], view["warned"] = shown(table, "ratio", 2), shown(table, "warned", 2)
    text = (
        f"At ρ = {WRONG_RHO:g}, the true mean of β₁ is moved from the prior's by a shift, in prior SDs. The theorem "
        "does not allow for that; the exact formula adds the squared bias. The Bayes estimator loses where the ratio "
        "exceeds 1. The last column is the share of fits that warned that the data contradict the prior."
    )
    return Section("When the prior is wrong", text, view, main=True)


def _matrices(table: pd.DataFrame) -> Section:
    table = table.sort_values(["correlation", "rho", "row", "column"])
    view = _numbers(table[table["estimator"] == "bayes"], "correlation", "rho", "row", "column")
    for name, label in _NAMES.items():
        for source in _SOURCES:
            view[f"{label}: {source}"] = shown(table[table["estimator"] == name], source, 4)
    text = (
        "Each entry on or above the diagonal, with the right prior. The theorem takes the profile estimate's "
        "covariance to be σ²G⁻¹. The exact formula has its true covariance, which allows for the smoothing."
    )
    return Section("The MSE matrices", text, view)


def _draw(table: pd.DataFrame, axes: Axes, along: str, formula: str) -> None:
    for (name, label), colour, marker in zip(_NAMES.items(), (ORANGE, BLUE), "so", strict=True):
        axes.plot(table[along], table[f"{name}_{formula}"], color=colour, linewidth=1.2, label=f"{label}: {formula}")
        margin = 2 * table[f"{name}_mcse"].fillna(0)
        axes.errorbar(
            table[along], table[name], margin, fmt=marker, color=colour, markersize=4, label=f"{label}: simulated"
        )
    axes.set_ylim(bottom=0)
    if along == "rho":
        axes.set_xscale("log")
        axes.set_xticks(RHOS, [f"{rho:g}" for rho in RHOS])
        axes.minorticks_off()


def _figures(right: pd.DataFrame, wrong: pd.DataFrame) -> list[Section]:
    def panels(table: pd.DataFrame, correlations: tuple[float, ...], xlabel: str, **how: Any) -> list[Panel]:
        return [
            Panel(
                f"Correlation {r:g}",
                xlabel,
                "trace of the MSE matrix",
                partial(_draw, table[table["correlation"] == r], **how),
            )
            for r in correlations
        ]

    bars = "Bars are two Monte Carlo standard errors either way."
    return [
        Section(
            "Figure 1: the right prior",
            f"The gain grows with the prior's strength ρ = σ²/τ², and with collinearity. {bars}",
            figure="figure1",
            panels=panels(right, CORRELATIONS, "ρ", along="rho", formula="theorem"),
        ),
        Section(
            "Figure 2: a wrong prior",
            f"The Bayes estimator loses to the right of where the lines cross. {bars}",
            figure="figure2",
            panels=panels(wrong, WRONG_CORRELATIONS, "shift, in prior SDs", along="shift", formula="exact"),
        ),
    ]
