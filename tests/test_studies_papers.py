"""The two papers' studies: their designs against theory, and what the command writes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy import stats

import semibayes as sb
from semibayes.cli import main
from semibayes.studies.papers import wu, wu_results, yang_huang
from semibayes.studies.papers import yang_huang_tables as tables


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["study", "--workers", "1", *map(str, arguments)])
    return stop.value.code or 0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two data sets and short chains, with one fit that fails."""
    path, fit_quantile, calls = tmp_path_factory.mktemp("study"), sb.fit_quantile, []

    def failing_once(formula, *arguments, **options):
        calls.append(formula)
        if len(calls) == 2:
            raise FloatingPointError("<b>planted</b>")
        return fit_quantile(formula, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(yang_huang, "DRAWS", 300)
        patch.setattr(yang_huang, "WARMUP", 100)
        patch.setattr(sb, "fit_quantile", failing_once)
        assert "1 fits failed" in command("yang-huang", "--output", path, "--replicates", 2)
    return path


@pytest.mark.parametrize(("error", "law"), [("normal", stats.norm), ("t3", stats.t(3)), ("chisq2", stats.chi2(2))])
@pytest.mark.parametrize("u", ["uniform", "normal"])
def test_the_data_follow_the_papers_model(error, law, u):
    d = yang_huang.generate(np.random.default_rng(0), 4000, error, u)
    noise = d.y - d.x1 - 2 * d.x2 - 2 * np.sin(2 * np.pi * d.u) * d.z1 - (1 - 2 * d.u) ** 2 * d.z2
    assert stats.kstest(noise, law.cdf).pvalue > 0.001
    assert stats.kstest(d.u, {"uniform": stats.uniform, "normal": stats.norm}[u].cdf).pvalue > 0.001


def test_normal_u_fits_on_the_range_of_each_sample(monkeypatch):
    monkeypatch.setattr(yang_huang, "DRAWS", 100)
    monkeypatch.setattr(yang_huang, "WARMUP", 100)
    study = yang_huang.study(normal_u=True, full_grid=True)
    study = replace(study, cells=study.cells[:1], fits={"pspline": study.fits["pspline"]})
    result = study.run(1, 0, None, 1, None, table="")
    assert result.scores["u"].tolist() == ["normal"] * 20
    assert not result.warnings["message"].astype(str).str.contains("range|beyond").any()


def test_every_printed_figure_has_ours_beside_it(folder):
    first, second = (pd.read_csv(folder / f"table{number}.csv") for number in (1, 2))
    assert len(first.dropna(subset=["mean", "printed_mean"])) == 20
    second = second.query("n == 200").dropna(subset=["mse", "printed_mse"])
    assert len(second) == 36
    assert second.query("error == 't3' and tau == 0.3 and parameter == 'beta2'")["printed_mse"].tolist() == [
        7e-4,
        54e-4,
    ]
    assert (abs(first["mean"] - first["true_value"]) < 0.5).all()  # over four SDs of a mean of two
    assert "| N(0, 1) | 0.3 | β₁ | 0.0050 |" in (folder / "comparison.md").read_text("utf-8")


def test_the_tables_follow_from_the_scores(folder):
    cell = "n == 200 and error == 'chisq2' and tau == 0.7 and parameter == 'beta2' and method == 'bspline'"
    a, b = pd.read_csv(folder / "scores.csv").query(cell)["estimate"] - 2
    row = pd.read_csv(folder / "table2.csv").query(cell).iloc[0]
    expected = [(a**2 + b**2) / 2, abs(a**2 - b**2) / 2, abs(a - b) / 2**0.5, (a + b) / 2]
    assert row[["mse", "mse_mcse", "sd", "bias"]].tolist() == pytest.approx(expected)
    curves = pd.read_csv(folder / "overview.csv").query("part == 'curves'").set_index("method")
    assert curves["ratio"].to_numpy() == pytest.approx(curves["mse"] / curves["mse"]["pspline"])
    assert curves["mse"]["pspline"] < curves["mse"]["bspline"] < 1  # the first curve's own variance is 2


def test_the_page_holds_the_figures_and_the_failure(folder):
    page = (folder / "index.html").read_text("utf-8")
    assert page.count('src="data:image/png') == page.count("src=") == 3
    assert all(imread(folder / f"figure{number}.png").std() > 0 for number in (1, 2, 3))
    assert "Some fits failed" in page
    assert "&lt;b&gt;planted" in page
    assert pd.read_csv(folder / "failures.csv")["method"].tolist() == ["default"]
    short = pd.read_csv(folder / "table1.csv").query("replicates == 1")
    assert short[["n", "method"]].drop_duplicates().to_numpy().tolist() == [[100, "default"]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["wu"], "another study, 'yang-huang'"),
        (["yang-huang", "--normal-u"], "differs from this one in its settings"),
        (["wu", "--normal-u"], "options of the yang-huang study"),
        (["wu", "--replicates", "0"], "replicates must be"),
    ],
)
def test_bad_input_exits_with_a_message(folder, capsys, arguments, cause):
    assert command(*arguments, "--output", folder) == 2
    assert cause in capsys.readouterr().err


def test_a_users_own_file_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "index.html").write_text("mine")
    assert command("wu", "--output", tmp_path) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert (tmp_path / "index.html").read_text() == "mine"


def test_the_bound_is_the_inverse_of_fishers_information():
    def information(law):
        return law.expect(lambda x: ((law.logpdf(x + 1e-5) - law.logpdf(x - 1e-5)) / 2e-5) ** 2)

    bounds = tables.cramer_rao(200, pd.Series(["normal", "t3", "chisq2"]))
    expected = [1 / (200 * information(law)) for law in (stats.norm(), stats.t(3))]
    assert bounds.tolist() == pytest.approx([*expected, np.nan], rel=1e-4, nan_ok=True)


def test_wus_formulas_match_the_simulation_and_a_wrong_prior_loses():
    cells = [{"rho": 10.0, "correlation": 0.9, "shift": shift} for shift in (0.0, 6.0)]
    run = partial(replace(wu.study(), cells=cells).run, seed=0, output=None, workers=1, scheduler=None, table="")
    written = wu_results.write_up(run(replicates=120).scores).tables
    entries, (right, wrong) = written["matrices"], written["wrong_prior"].itertuples()
    distance = {
        name: abs(entries["simulated"] - entries[name]) / entries["simulated_mcse"] for name in ("theorem", "exact")
    }
    assert distance["exact"].max() < 4
    assert distance["theorem"][entries["shift"] == 0].max() < 4 < distance["theorem"].max()
    assert right.ratio + 3 * right.ratio_mcse < 1 < wrong.ratio - 3 * wrong.ratio_mcse
    assert right.warned < 0.06 < 0.7 < wrong.warned
