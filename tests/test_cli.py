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
