"""The command, against the library that it wraps."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import semibayes as sb
from semibayes.cli import main
from semibayes.cli.options import by_term
from semibayes.cli.wording import in_options

FORMULA = "log(Ozone) ~ Wind + Solar.R + s(Temp)"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command in a folder that holds ozone.csv, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    sb.example("ozone").to_csv("ozone.csv", index=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.mark.parametrize("arguments", [["--help"], ["quantile", "--help"]])
def test_help_imports_no_numerical_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "semibayes", *arguments]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "quantile" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "scipy", "numba", "pyarrow", "matplotlib", "dask", "sklearn"}


def test_version(run):
    assert run("--version") == (0, f"semibayes {sb.__version__}\n", "")


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--weights Day --cluster Day", {"weights": "Day", "cluster": "Day"}),
        ("--prior-mean Wind=-0.1 --prior-sd 0.5 --sigma 0.6", {"prior": sb.Prior({"Wind": -0.1}, 0.5), "sigma": 0.6}),
        ("--prior-cov 1,0.1;0.1,2", {"prior": sb.Prior(cov=[[1, 0.1], [0.1, 2]])}),
        ("--restrict Wind+Solar.R=-0.05", {"restrict": "Wind + Solar.R = -0.05"}),
        ("--liu 0.5", {"liu": 0.5}),
    ],
)
def test_mean_gives_the_library_s_coefficients(run, options, arguments):
    status, out, _ = run("mean", "ozone.csv", FORMULA, "--json", "--level", "0.8", *options.split())
    assert status == 0
    assert json.loads(out)["coef"] == sb.fit_mean(FORMULA, sb.example("ozone"), **arguments).coef(0.8).to_dict(
        "records"
    )


def test_an_untidy_file_gives_the_clean_summary(run):
    table = sb.example("ozone").assign(注=["?!", *range(152)])
    with open("untidy.csv", "w", encoding="gb18030", newline="") as stream:
        stream.write("纽约, 1973\n\n" + table.to_csv(sep=";", decimal=",", na_rep="-999", index=False))
    expected = f"{sb.fit_mean(FORMULA, table).summary()}\n"
    assert run("mean", "untidy.csv", FORMULA, "--encoding", "gb18030", "--missing", "-999") == (0, expected, "")
    assert run("mean", "example:ozone", FORMULA) == (0, expected, "")


def test_warnings_go_plainly_to_standard_error(run):
    status, out, err = run("mean", "ozone.csv", FORMULA, "--prior-mean", "5", "--prior-sd", "0.1", "--json")
    assert (status, len(json.loads(out)["coef"])) == (0, 3)
    assert err.startswith("Warning: ")
    assert "prior" in err
    assert ".py" not in err


def test_values_by_term():
    assert by_term("--prior-mean", ["-1.5"]) == -1.5
    pairs = ["x1=2, g[a, b] = -1e-2", "g[n=1]=.5"]
    assert by_term("--prior-mean", pairs) == {"x1": 2, "g[a, b]": -0.01, "g[n=1]": 0.5}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["quantile", "nowhere.csv", FORMULA], "no such file"),
        (["quantile", "example:ozon", FORMULA], "Did you mean 'ozone'"),
        (["quantile", "ozone.csv", FORMULA, "--tau", "half"], "--tau takes numbers"),
        (["quantile", "ozone.csv", FORMULA, "--chains", "0"], "chains must be"),
        (["quantile", "ozone.csv", FORMULA, "--seed", "x"], "Invalid value"),
        (["mean", "ozone.csv", FORMULA, "--prior-sd", "1,2"], "x1=2,x2=0.5"),
        (["mean", "ozone.csv", FORMULA, "--prior-cov", "1,2;3"], "square matrix"),
        (["mean", "ozone.csv", FORMULA, "--save", "./ozone.csv"], "would overwrite"),
        (["mean", "ozone.csv", FORMULA, "--save", "out", "--report", "out"], "would overwrite"),
        (["mean", "nowhere.csv", FORMULA, "--report", "no/out.html"], "Cannot write"),
        (["mean", "ozone.csv", FORMULA, "--level", "95"], "level must"),
        (["mean", "ozone.csv", "Ozone ~ s(Tmp)"], "Did you mean 'Temp'"),
        (["mean", "ozone.csv", "Ozone ~ s(Temp"], "not closed"),
        (["predict", "a.fit", "ozone.csv", "--output", "a.fit"], "would overwrite"),
        (["predict", "a.fit", "ozone.csv", "--output", "a.xlsx"], "written as CSV"),
        (["compare", "ozone.csv", FORMULA], "two or more"),
        (["compare", "ozone.csv", FORMULA, "Ozone ~ Wind"], "with --tau 0.5, or use one response, or --loss crps"),
        (["quantile", "ozone.csv", "Ozone ~ local(Temp)"], "for 'semibayes mean'"),
        (["quantile", "ozone.csv", FORMULA, "--posterior", "composite", "--no-borrow"], "and --no-borrow none"),
        (["mean", "ozone.csv", FORMULA, "--trials", "Day"], "--trials needs --family binomial"),
        (["mean", "ozone.csv", FORMULA, "--select", "--liu", "0.5"], "--select is its own estimator"),
    ],
)
def test_bad_input_exits_with_a_message(run, arguments, message):
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_ctrl_c_exits_quietly(run, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("semibayes.tables.read_table", interrupted)
    status, out, err = run("quantile", "ozone.csv", FORMULA)
    assert (status, out, err.strip()) == (130, "", "")


def test_a_saved_fit_predicts_each_row(run):
    assert run("mean", "ozone.csv", FORMULA, "--save", "a.fit")[0] == 0
    Path("new.csv").write_text("estimate;Temp;Solar.R;Wind\n=1+1;70;200;9,5\nb;80;;10\nc;90;150;5\n")
    status, out, _ = run("predict", "a.fit", "new.csv", "--keep", "estimate", "--level", "0.5")
    table = pd.read_csv(io.StringIO(out))
    expected = sb.fit_mean(FORMULA, sb.example("ozone")).predict(sb.read_table("new.csv"), 0.5)
    assert (status, list(table.row), list(table["estimate (data)"])) == (0, [1, 2, 3], ["'=1+1", "b", "c"])
    assert list(table.estimate.isna()) == [False, True, False]
    pd.testing.assert_frame_equal(table[expected.columns], expected)
    assert run("predict", "a.fit", "new.csv", "--keep", "estimate", "--level", "0.5", "--output", "b.csv")[:2] == (
        0,
        "",
    )
    assert Path("b.csv").read_text() == out
    assert run("predict", "ozone.csv", "new.csv")[0] == run("predict", "a.fit", "new.csv", "--keep", "id")[0] == 2


def test_predictions_keep_codes_as_written_and_are_utf8_in_any_locale(run):
    rows = pd.DataFrame({"g": ["1.1", "1.10", "x"] * 2, "y": [1, 2, 3, 1, 2, 3.5]})
    sb.fit_mean("y ~ factor(g)", rows).save("a.fit")
    Path("new.csv").write_text("g,id,name,n\n1.10,007,张,-1.5\n1.1,,é,2\n", encoding="utf-8")
    command = [sys.executable, "-m", "semibayes", "predict", "a.fit", "new.csv", "--keep=id", "--keep=name", "--keep=n"]
    out = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    lines = [line.split(",") for line in out.stdout.decode().splitlines()[1:]]
    assert [line[1:4] for line in lines] == [["007", "张", "-1.5"], ["", "é", "2.0"]]
    assert [float(line[4]) for line in lines] == pytest.approx([2, 1])


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--tau 0.25,0.5 --tau 0.75", {"tau": [0.25, 0.5, 0.75]}),
        ("--method fast --weights Day --cluster Day", {"method": "fast", "weights": "Day", "cluster": "Day"}),
        (
            "--posterior ald --prior-sd 10 --prior-smoothing 1,0.005 --prior-scale 0.01,0.02"
            " --algorithm metropolis --step 0.1 --chains 2 --draws 50 --warmup 20 --threads 1",
            {
                "posterior": "ald",
                "prior": sb.Prior(sd=10, smoothing=(1, 0.005), scale=(0.01, 0.02)),
                "sampling": sb.Sampling(chains=2, draws=50, warmup=20, algorithm="metropolis", threads=1, step=0.1),
            },
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::semibayes.FitWarning")
def test_quantile_gives_the_library_s_coefficients(run, options, arguments):
    status, out, _ = run("quantile", "ozone.csv", FORMULA, "--json", "--seed", "3", *options.split())
    expected = sb.fit_quantile(FORMULA, sb.example("ozone"), seed=3, **arguments).coef()
    assert (status, json.loads(out)["coef"]) == (0, expected.to_dict("records"))


@pytest.mark.parametrize("tau", ["0", "1", "50", "nan"])
def test_an_impossible_quantile_is_refused(run, tau):
    status, out, err = run("quantile", "ozone.csv", FORMULA, "--tau", tau)
    assert (status, out) == (2, "")
    assert "tau" in err


def test_a_quantile_fit_is_printed_saved_and_reported(run):
    status, out, _ = run(
        "quantile",
        "ozone.csv",
        FORMULA,
        "--tau",
        "0.25,0.75",
        "--method",
        "fast",
        "--save",
        "a.fit",
        "--report",
        "a.html",
    )
    assert status == 0
    assert "s(Temp)" in out
    assert "s(Temp)" in Path("a.html").read_text(encoding="utf-8")
    table = pd.read_csv(io.StringIO(run("predict", "a.fit", "ozone.csv", "--scale", "original")[1]))
    assert (len(table), list(table.row[:4]), list(table.tau[:4])) == (306, [1, 1, 2, 2], [0.25, 0.75] * 2)
    assert table.estimate.tolist() == pytest.approx(
        np.exp(sb.load("a.fit").predict(sb.example("ozone")).estimate).tolist(), nan_ok=True
    )


def test_a_family_is_fitted_and_predicted_on_either_scale(run):
    herds = str(Path(__file__).parent / "data" / "herds.csv")
    status, out, _ = run("mean", herds, "incidence ~ 1", "--family", "binomial", "--trials", "size", "--save", "fit")
    assert status == 0 and "logit link" in out
    share = pd.read_csv(herds).incidence.sum() / pd.read_csv(herds)["size"].sum()
    for options, expected in [((), share), (("--scale", "link"), np.log(share / (1 - share)))]:
        found = pd.read_csv(io.StringIO(run("predict", "fit", herds, *options)[1]))
        np.testing.assert_allclose(found.estimate, expected, rtol=1e-6)


def csv_of(run, *arguments):
    status, out, err = run(*arguments)
    assert status == 0, err
    return pd.read_csv(io.StringIO(out))


@pytest.fixture
def saved(run):
    """A quantile fit, which is also in a.fit, and its rows."""
    fit = sb.fit_quantile(FORMULA, sb.example("ozone"), [0.25, 0.75])
    fit.save("a.fit")
    return fit, sb.example("ozone")


def test_a_wide_layout_names_what_each_column_is(run, saved):
    fit, rows = saved
    options = "--tau 0.9,0.2 --band 0.8 --centile --exceed 60 --exceed Temp --scale original --keep Day"
    found = csv_of(run, "predict", "a.fit", "ozone.csv", *options.split())
    band, centile = fit.band(rows, 0.8, scale="original"), fit.centile(rows, scale="original")
    expected = {
        "row": rows.index + 1,
        "Day": rows.Day,
        **{f"Ozone_q{tau}": fit.predict(rows, scale="original", tau=tau).estimate for tau in (0.2, 0.9)},
        "new_Ozone_band80_lower": band.lower,
        "new_Ozone_band80_upper": band.upper,
        "Ozone_observed": rows.Ozone,
        "centile": centile.centile,
        "z": centile.z,
        "beyond": centile.beyond.where(centile.z.notna()),
        **{f"prob_Ozone_above_{at}": fit.exceedance(rows, at, scale="original").estimate for at in (60, "Temp")},
    }
    pd.testing.assert_frame_equal(found.astype(float), pd.DataFrame(expected).astype(float))
    found = csv_of(run, "predict", "a.fit", "ozone.csv", "--wide", "--tau", "0.4", "--level", "0.9")
    assert list(found)[1:] == ["log(Ozone)_q0.4", "log(Ozone)_q0.4_ci90_lower", "log(Ozone)_q0.4_ci90_upper"]
    np.testing.assert_allclose(found.iloc[:, 1:], fit.predict(rows, 0.9, tau=0.4)[["estimate", "lower", "upper"]])
    assert set(csv_of(run, "predict", "a.fit", "ozone.csv", "--tau", "0.4").tau) == {0.4}
    for options, message in [("--band 90", "--band takes"), ("--band 0", "--band takes"), ("--exceed hot", "--exceed")]:
        status, out, err = run("predict", "a.fit", "ozone.csv", *options.split())
        assert (status, out) == (2, "") and message in err


def test_a_mean_of_logs_has_a_band_for_new_groups(run):
    fit, rows = sb.fit_mean("log(Ozone) ~ Temp + (1 | Month)", sb.example("ozone")), pd.DataFrame({"Temp": [70, 80]})
    fit.save("a.fit")
    rows.to_csv("new.csv", index=False)
    assert run("predict", "a.fit", "new.csv")[0] == 2
    assert "--tau is for a quantile fit" in run("predict", "a.fit", "new.csv", "--tau", "0.5")[2]
    found = csv_of(run, "predict", "a.fit", "new.csv", "--new-groups", "--band", "0.5", "--scale", "original")
    np.testing.assert_allclose(
        found.iloc[:, 1:], fit.band(rows, 0.5, scale="original", new_groups=True)[["lower", "upper"]]
    )
    found = csv_of(run, "predict", "a.fit", "new.csv", "--new-groups", "--wide")
    np.testing.assert_allclose(found["log(Ozone)_mean"], fit.predict(rows, new_groups=True).estimate)


def test_effects_and_checks_are_the_library_s(run, saved):
    fit, rows = saved
    found = csv_of(run, "effects", "a.fit", "ozone.csv", "Temp", "--by", "Month", "--scale", "original", "--tau", "0.5")
    pd.testing.assert_frame_equal(
        found, fit.effects("Temp", rows, "Month", scale="original", tau=0.5), check_dtype=False
    )
    assert "Did you mean 'Temp'" in run("effects", "a.fit", "ozone.csv", "temp")[2]
    status, out, _ = run("check", "a.fit", "ozone.csv", "--output", "findings.csv")
    assert status == 0 and out.startswith(fit.check().title)
    np.testing.assert_allclose(pd.read_csv("findings.csv").measured, fit.check().findings.measured)
    rows.assign(Ozone=rows.Ozone * 5).to_csv("shifted.csv", index=False)
    assert [run("check", "a.fit", "shifted.csv", *strict)[0] for strict in ([], ["--strict"])] == [0, 1]


@pytest.mark.parametrize(
    ("options", "arguments"), [("--tau 0.5", {"tau": 0.5}), ("--family gamma --seed 4", {"family": "gamma", "seed": 4})]
)
def test_compare_ranks_as_the_library_does(run, options, arguments):
    formulas = ["Ozone ~ Day", "Ozone ~ Temp"]
    status, out, _ = run("compare", "ozone.csv", *formulas, "--folds", "3", "--output", "a.csv", *options.split())
    expected = sb.compare(formulas, sb.example("ozone"), folds=3, **arguments)
    assert (status, out) == (0, f"{expected}\n")
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), expected.table)


@pytest.mark.parametrize(("command", "fitter"), [("mean", sb.fit_mean), ("quantile", sb.fit_quantile)])
def test_terms_are_selected(run, command, fitter):
    found = json.loads(run(command, "ozone.csv", "Ozone ~ Temp + Day", "--select", "--json")[1])["selection"]
    assert found == fitter("Ozone ~ Temp + Day", sb.example("ozone"), select=True).selection().to_dict("records")


def test_advice_names_options_in_warnings_summaries_and_reports(run):
    _, out, err = run("quantile", "ozone.csv", "Ozone ~ Wind", "--draws", "10", "--seed", "1", "--report", "a.html")
    for text in (out, err, Path("a.html").read_text("utf-8")):
        assert "--draws" in text and "Sampling(" not in text


def test_rewording_leaves_names_and_formulas_alone():
    kept = "A fit's column 'select=True' in s(u, by=z) isn't at tau=0.5."
    assert in_options(f"{kept} Use fit_quantile.") == f"{kept} Use 'semibayes quantile'."
    assert in_options("Name it with --missing or read_table's missing=.") == "Name it with --missing."
    assert in_options("Fit with tau=[0.05, 0.5, 0.95].") == "Fit with --tau 0.05,0.5,0.95."
