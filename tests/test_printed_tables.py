"""Summaries and tables for a paper, and the baselines that they name."""

import io
import re
from html import escape

import numpy as np
import openpyxl
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import semibayes as sb
from semibayes.report.findings import findings
from semibayes.results.printout import formatted

pytestmark = pytest.mark.filterwarnings("ignore::semibayes.FitWarning")

WAGES = sb.example("wages").sample(1500, random_state=1)
BIRTHS = sb.example("births")


def numbers(text):
    return [float(number) for number in re.findall(r"-?[\d.]+", text)]


def test_ninety_nine_quantiles_fit_two_screens():
    formula = "log(wage) ~ ethnicity + region + s(experience, k=8) + s(education, k=6)"
    fit = sb.fit_quantile(formula, WAGES.head(100), np.arange(1, 100) / 100)
    summary = fit.summary(0.8)
    assert len(fit.doubts) > 4 and len(str(summary).splitlines()) < 60
    assert ("Baselines", "ethnicity[afam], region[midwest]") in summary.facts
    linear = summary.tables[0][1]
    assert list(linear) == ["term", "tau=0.1", "tau=0.25", "tau=0.5", "tau=0.75", "tau=0.9"]
    expected = fit.coef(0.8, tau=0.75)[["estimate", "sd", "lower", "upper"]].to_numpy().ravel()
    assert numbers(" ".join(linear["tau=0.75"])) == pytest.approx(expected, abs=0.006)
    for _, table in summary.tables:
        cells = " ".join(table[table.iloc[:, 0] != "edf"].iloc[:, 1:].to_numpy().ravel())
        assert len({len(decimals) for decimals in re.findall(r"\.(\d+)", cells)}) == 1


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.1, 0.25, np.nan], ["0.10", "0.25", ""]),
        ([1234.5678, -0.0123, np.inf], ["1234.568", "-0.012", "inf"]),
        ([1.23456e-20, 2e-19], ["1.235e-20", "2.000e-19"]),
        ([0.123456, -1e-18], ["0.1235", "0.0000"]),
    ],
)
def test_a_column_has_one_number_of_decimals(values, expected):
    assert formatted(pd.DataFrame({"x": values}))["x"].tolist() == expected


def test_fits_stand_side_by_side(tmp_path):
    mean = sb.fit_mean("log(wage) ~ education + (1 + education | region)", WAGES)
    sb.fit_quantile("log(wage) ~ smsa + education + s(experience, k=6)", WAGES, [0.1, 0.9]).save(tmp_path / "fit")
    quantile = sb.load(tmp_path / "fit")
    table = sb.table({"OLS": mean, "QR": quantile})
    assert list(table) == ["OLS", "QR tau=0.1", "QR tau=0.9"]
    assert list(table.index[:5]) == ["Intercept", "smsa[no]", "smsa[yes]", "education", "s(experience)"]
    assert table.loc["smsa[no]"].tolist() == ["", "baseline", "baseline"]
    assert table.loc["Rows"].tolist() == ["1,500"] * 3
    expected = pd.concat([mean.coef(), quantile.coef()]).query("term == 'education'")[["estimate", "sd"]]
    assert numbers(" ".join(table.loc["education"])) == pytest.approx(expected.to_numpy().ravel(), abs=6e-4)
    spread = table.loc["(1 + education | region): SD of education", "OLS"]
    assert float(spread) == pytest.approx(mean.variance_components()["sd"][1], rel=0.05)
    row = quantile.coef(0.5, tau=0.3).iloc[0]
    cell = sb.table([quantile, mean], 0.5, show="interval", decimals=2, tau=0.3).loc["Intercept", "(1) tau=0.3"]
    assert cell == f"{row.estimate:.2f} [{row.lower:.2f}, {row.upper:.2f}]"


def test_odds_ratios_are_those_of_the_counts():
    counts = pd.crosstab(WAGES.smsa, WAGES.parttime).to_numpy()
    table = sb.table(sb.fit_mean("parttime ~ smsa", WAGES, family="binomial"), ratios=True, decimals=3)
    assert list(table.index) == ["smsa[no]", "smsa[yes]", "Rows"]
    ratio = counts[0, 0] * counts[1, 1] / (counts[0, 1] * counts[1, 0])
    assert numbers(table.loc["smsa[yes]", "odds ratio"])[0] == pytest.approx(ratio, abs=6e-4)


def test_what_censoring_hides_is_not_given_a_finite_interval():
    random = np.random.default_rng(0)
    group = np.arange(600) % 4 == 0
    time = random.exponential(size=600) * np.where(group, 30, 1)
    fit = sb.fit_quantile("Surv(t, seen) ~ g", {"t": time.clip(max=5), "seen": time < 5, "g": group}, [0.05, 0.5])
    assert sb.table(fit, show="interval").loc["g[True]", "tau=0.5"].endswith("[-inf, inf]")
    assert "[-inf, inf]" in str(fit.summary())
    assert "an amount that censoring hides" in " ".join(findings(fit.state, fit.anova()))


def test_names_stay_text_in_every_format(tmp_path):
    names = ["=1+1", "<b>R&D</b>|*a*_b_", r"\input{x}50%$#~^", "[a](b)"]
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 5)), columns=[*names, "y"])
    table = sb.table({"=2": sb.fit_mean("y ~ " + " + ".join(f"`{name}`" for name in names), rows)}).iloc[1:]
    latex = table.to_latex()
    assert r"\textbackslash{}input\{x\}50\%\$\#\textasciitilde{}\textasciicircum{} &" in latex
    assert r"\textless{}b\textgreater{}R\&D" in latex and "\n{}[a](b) &" in latex
    for page in (table.to_html(), MarkdownIt().enable("table").render(table.to_markdown())):
        assert all(f">{escape(name)}<" in page for name in names)
    table.to_excel(tmp_path / "table.xlsx")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "table.xlsx").active for cell in row]
    assert "f" not in {cell.data_type for cell in cells} and "'=1+1" in {cell.value for cell in cells}
    written = pd.read_csv(io.StringIO(table.to_csv()), index_col=0)
    assert written.index[0] == "'=1+1" and written["'=2"].tolist() == table["=2"].tolist()


def test_bad_tables_are_refused():
    fit = sb.fit_mean("weight ~ sex", BIRTHS)
    cases = {
        "at least one": lambda: sb.table([]),
        "not a DataFrame": lambda: sb.table(fit.coef()),
        "with a family": lambda: sb.table(fit, ratios=True),
        "all of the mean": lambda: sb.table(fit, tau=0.5),
        "show": lambda: sb.table(fit, show="stars"),
        "decimals": lambda: sb.table(fit, decimals=-1),
        "level": lambda: sb.table(fit, 95),
    }
    for message, call in cases.items():
        with pytest.raises(sb.InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("term", "label"),
    [
        ('relevel(region, "south")', "region"),
        ("relevel(region, ref='south')", "region"),
        ('C(region, ref="south")', "C(region)"),
    ],
)
def test_a_chosen_baseline_changes_the_contrasts_and_nothing_else(term, label, tmp_path):
    sb.fit_mean(f"wage ~ {term}", WAGES).save(tmp_path / "fit")
    fit, means = sb.load(tmp_path / "fit"), WAGES.groupby("region", observed=True).wage.mean()
    expected = {f"{label}[{level}]": mean - means["south"] for level, mean in means.drop("south").items()}
    assert fit.coef().set_index("term").estimate.to_dict() == pytest.approx({"Intercept": means["south"]} | expected)
    others = WAGES[WAGES.region != "south"]
    np.testing.assert_allclose(fit.predict(others).estimate, means[others.region])
    assert fit.effects("region", others).contrast[0] == "midwest - south"
    assert "rows" in str(fit.check(others))


def test_a_baseline_holds_throughout_the_formula_and_may_be_a_number():
    fit = sb.fit_mean(
        'wage ~ factor(education, ref=12) + smsa * experience + s(experience, by=relevel(smsa, "yes"), k=5)', WAGES
    )
    assert ("Baselines", "factor(education)[12], smsa[yes]") in fit.summary().facts
    assert {"smsa[no]", "smsa[no]:experience"} <= set(fit.coef().term)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ('relevel(region, "suoth")', "not a level of 'region'.*Did you mean 'south'"),
        ("relevel(education, 12)", "needs a factor"),
        ("relevel(region)", "and its baseline"),
        ('factor(region, base="south")', "and any baseline"),
        ("factor(region, ref=log(x))", "and any baseline"),
        ('relevel(region, "south") + relevel(region, "west"):education', "two baselines"),
        ('log(relevel(region, "south"))', "out of place"),
    ],
)
def test_a_bad_baseline_is_refused(terms, message):
    with pytest.raises(sb.InputError, match=message):
        sb.fit_mean(f"wage ~ {terms}", WAGES)
