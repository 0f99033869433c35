"""The write-up of Yang & Huang's study: its tables as they are shown, and its three figures."""

from collections.abc import Callable
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from semibayes.plots.panels import BLUE, COLOURS, ORANGE, Panel
from semibayes.studies.papers import yang_huang_tables as tables
from semibayes.studies.papers.averages import shown
from semibayes.studies.papers.write_up import Section, WriteUp
from semibayes.studies.papers.yang_huang import COMPARED_SIZE, CURVES, DRAWS, ERRORS, METHODS, SIZES, SLOPES, WARMUP

_FIGURES = [f"figure{number}.{kind}" for number in (1, 2, 3) for kind in ("png", "csv")]
FILES = ("overview.csv", "table1.csv", "table2.csv", "curves.csv", *_FIGURES)
_SYMBOLS = {"beta1": "β₁", "beta2": "β₂", "alpha1": "α₁", "alpha2": "α₂"}
_HEADINGS = {"n": "n", "error": "errors", "tau": "τ", "parameter": "term", "part": "of", "method": "method"}


def write_up(scores: pd.DataFrame, examples: pd.DataFrame) -> WriteUp:
    examples = examples.reindex(
        columns=["n", "error", "method", "parameter", "at", "truth", "estimate", "lower", "upper"]
    )
    traced = examples["parameter"].isin(SLOPES) & (examples["method"] == "pspline") & (examples["n"] == SIZES[0])
    curves = examples[examples["parameter"].isin(CURVES)].rename(columns={"at": "u"})
    files = {
        "overview": tables.overview(scores),
        "table1": tables.table1(scores),
        "table2": tables.table2(scores),
        "curves": tables.curve_table(scores),
        "figure1": examples[traced].drop(columns=["lower", "upper"]).rename(columns={"at": "iteration"}),
        **{f"figure{number}": curves[curves["n"] == n] for number, n in enumerate(SIZES, 2)},
    }
    sections = [
        _overview(files["overview"]),
        _table1(files["table1"]),
        _table2(files["table2"]),
        _traces(files["figure1"]),
        *(_curves(files[f"figure{number}"], number, n) for number, n in enumerate(SIZES, 2)),
        _by_method("The slopes: error and coverage", "In every cell that was run.", files["table2"], 4),
        _by_method(
            "The curves: error and coverage", "Averages over 20 quantiles of each sample's u.", files["curves"], 3
        ),
    ]
    facts = (
        ("Model", f"y = x₁ + 2x₂ + 2 sin(2πu) z₁ + (1 − 2u)² z₂ + error, with u {scores['u'].iloc[0]}"),
        ("Splines", f"the paper's, with an intercept added; {WARMUP + DRAWS:,} iterations, {WARMUP:,} of them warm-up"),
        ("Default", "the calibrated posterior, with its own basis, priors and chains"),
    )
    return WriteUp("Yang & Huang (2025): Bayesian P-spline quantile regression", facts, sections, files)


def _labels(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    names = _SYMBOLS | ERRORS | METHODS
    return pd.DataFrame({_HEADINGS[key]: [names.get(cell, str(cell)) for cell in table[key]] for key in keys})


def _side_by_side(table: pd.DataFrame, keys: list[str], columns: dict[str, tuple[str, str, int]]) -> pd.DataFrame:
    """A row for each of `keys`. `columns` has each heading's method, score and decimals."""
    rows = table[keys].drop_duplicates()
    view = _labels(rows, *keys)
    for heading, (method, name, decimals) in columns.items():
        view[heading] = shown(rows.merge(table[table["method"] == method], "left", keys), name, decimals)
    return view


def _overview(table: pd.DataFrame) -> Section:
    view = _labels(table, "part", "method")
    view["MSE"], view["MSE / P-spline's"] = shown(table, "mse", 4), shown(table, "ratio", 2)
    view["coverage"], view["width"] = shown(table, "coverage", 3), shown(table, "width", 2)
    text = (
        f"Averages over the cells of Table 2, at n = {COMPARED_SIZE}. Coverage and width are of 95% intervals. "
        "Monte Carlo standard errors are in brackets, here and below."
    )
    return Section("The three methods", text, view, main=True)


def _table1(table: pd.DataFrame) -> Section:
    ours = table[table["method"] == "pspline"]
    columns: dict[str, tuple[str, str, int]] = {}
    for name in ("mean", "median", "min", "max"):
        columns |= {name: ("pspline", name, 3), f"printed {name}": ("pspline", f"printed_{name}", 4)}
    view = _side_by_side(table, ["n", "tau", "parameter"], columns | {"default's mean": ("default", "mean", 3)})
    spans = (ours["max"] - ours["min"]).mean(), (ours["printed_max"] - ours["printed_min"]).mean()
    text = (
        "The P-spline's estimates of β₁ = 1 and β₂ = 2 over the data sets, under normal errors. "
        f"From least to greatest ours span {spans[0]:.2f} on average, and the printed ones {spans[1]:.2f}."
    )
    return Section("Table 1: estimates at each quantile", text, view, main=True)


def _table2(table: pd.DataFrame) -> Section:
    cells = (
        table[table["n"] == COMPARED_SIZE].groupby(["error", "tau"]).filter(lambda t: t["printed_mse"].notna().any())
    )
    columns = {"bound": ("pspline", "cramer_rao", 4)}
    for method, letter in (("pspline", "P"), ("bspline", "B")):
        columns |= {f"{letter}: MSE": (method, "mse", 4), f"{letter}: printed MSE": (method, "printed_mse", 4)}
        columns |= {f"{letter}: SD": (method, "sd", 4), f"{letter}: printed SD": (method, "printed_sd", 4)}
    keys = ["error", "tau", "parameter"]
    view = _side_by_side(cells, keys, columns | {"default: MSE": ("default", "mse", 4)})
    mse = cells.pivot(index=keys, columns="method", values="mse").reindex(columns=["pspline", "bspline"]).dropna()
    ours = cells[cells["printed_mse"].notna()]
    below, bounded = tables.printed_below_bound()
    text = (
        f"P is the P-spline and B the B-spline, at n = {COMPARED_SIZE}; the paper gives no n. Our P-spline has the "
        f"smaller MSE in {(mse['pspline'] < mse['bspline']).sum()} of {len(mse)} rows. Our MSE is above the printed "
        f"one in {(ours['mse'] > ours['printed_mse']).sum()} of {len(ours)} cases. The bound is Cramér and Rao's, "
        f"which χ²(2) lacks: {below} of the {bounded} printed MSEs that have one lie below it. Our SD is that of the "
        "estimates over the data sets."
    )
    return Section("Table 2: P-spline against B-spline", text, view, main=True)


def _by_method(heading: str, text: str, table: pd.DataFrame, decimals: int) -> Section:
    columns = {f"{label}: MSE": (method, "mse", decimals) for method, label in METHODS.items()}
    columns |= {f"{label}: coverage": (method, "coverage", 2) for method, label in METHODS.items()}
    return Section(heading, text, _side_by_side(table, ["n", "error", "tau", "parameter"], columns))


def _panels(table: pd.DataFrame, names: list[str], xlabel: str, draw: Callable[..., None]) -> list[Panel]:
    return [
        Panel(
            f"{label} errors",
            xlabel,
            _SYMBOLS[name],
            partial(draw, table[(table["parameter"] == name) & (table["error"] == error)]),
        )
        for name in names
        for error, label in ERRORS.items()
    ]


def _traces(table: pd.DataFrame) -> Section:
    def draw(rows: pd.DataFrame, axes: Axes) -> None:
        axes.plot(rows["iteration"], rows["estimate"], color=BLUE, linewidth=0.3)
        axes.plot(rows["iteration"], rows["truth"], color="black", linestyle="--", linewidth=1.2, label="truth")

    text = f"The P-spline's draws after warm-up, for the first data set of n = {SIZES[0]}, at τ = 0.5."
    return Section("Figure 1: traces", text, figure="figure1", panels=_panels(table, list(SLOPES), "iteration", draw))


def _curves(table: pd.DataFrame, number: int, n: int) -> Section:
    def draw(rows: pd.DataFrame, axes: Axes) -> None:
        ours, rough, default = (rows[rows["method"] == method] for method in METHODS)
        axes.plot(ours["u"], ours["truth"], color="black", linestyle="--", linewidth=1.2, label="truth", zorder=4)
        axes.plot(ours["u"], ours["estimate"], color=BLUE, linewidth=2, label="P-spline", zorder=3)
        axes.fill_between(
            ours["u"], ours["lower"], ours["upper"], color=BLUE, alpha=0.18, linewidth=0, label="its 95% interval"
        )
        axes.plot(
            default["u"],
            default["estimate"],
            color=COLOURS[2],
            linestyle="-.",
            linewidth=1.5,
            label="default",
            zorder=3,
        )
        axes.set_ylim(axes.get_ylim())  # the B-spline can swing far enough to flatten the rest
        axes.plot(rough["u"], rough["estimate"], color=ORANGE, linewidth=0.8, label="B-spline")

    text = "α₁ = 2 sin(2πu) and α₂ = (1 − 2u)², from the first data set at τ = 0.5. The B-spline may leave the frame."
    panels = _panels(table, list(CURVES), "u", draw)
    return Section(f"Figure {number}: the curves at n = {n}", text, figure=f"figure{number}", panels=panels)
