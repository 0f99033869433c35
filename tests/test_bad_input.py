"""Bad or awkward input gives the right result, or an InputError that names the cause. Any other warning fails."""

import json
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import semibayes as sb
from semibayes.cli import main
from semibayes.sklearn import MeanRegressor, QuantileRegressor

pytestmark = pytest.mark.filterwarnings("error")

RESULTS = ["estimate", "sd", "lower", "upper"]
LEVELS = ["A+", "a b", "c"]
FORMULA = "y ~ x + g + s(u)"
FITS = {
    "mean": sb.fit_mean,
    "fast": partial(sb.fit_quantile, tau=[0.3, 0.7], method="fast"),
    "mcmc": partial(sb.fit_quantile, tau=0.4, seed=1),
}
every_model = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
exact_models = pytest.mark.parametrize("fit", [FITS["mean"], FITS["fast"]], ids=["mean", "fast"])


def simulated(count=200):
    rng = np.random.default_rng(0)
    x, u, z = rng.normal(size=count), rng.uniform(size=count), rng.normal(2, 1, count)
    y = x + np.sin(5 * u) + 0.5 * rng.normal(size=count)
    rows = pd.DataFrame({"y": y, "x": x, "u": u, "z": z, "w": rng.uniform(1, 2, count)})
    return (np.round(rows * 1024) / 1024).assign(g=rng.choice(LEVELS, count))  # exact in float32 too


ROWS = simulated()
ROUNDING = np.where(ROWS.x > 0, 0.3, 0.1 + 0.2)


def with_cell(name, value):
    return ROWS.assign(**{name: ROWS[name].mask(ROWS.index == 7, value)})


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(arguments))
        return stopped.value.code, *capsys.readouterr()

    return run


REFUSED = {
    "misspelt": ("y ~ incom", ROWS.assign(income=ROWS.x), "Did you mean 'income'"),
    "repeated name": (FORMULA, pd.concat([ROWS, ROWS.x], axis=1), "'x' is repeated"),
    "log of zero": ("log(w) ~ x", with_cell("w", 0), r"log\(w\) is not a finite.*'w' is 0"),
    "division by zero": ("y ~ I(1 / w)", with_cell("w", 0), "'w' is 0"),
    "infinite response": (FORMULA, with_cell("y", np.inf), "'y' has an infinite"),
    "infinite covariate": (FORMULA, with_cell("u", -np.inf), "'u' has an infinite"),
    "constant response": (FORMULA, ROWS.assign(y=0.1), "'y' is constant"),
    "response constant but for rounding": (FORMULA, ROWS.assign(y=ROUNDING), "'y' is constant"),
    "response of labels": ("g ~ x", ROWS, "'g' is a factor"),
    "huge response": (FORMULA, ROWS.assign(y=ROWS.y * 1e200), "'y'.*other units"),
    "minute response": (FORMULA, ROWS.assign(y=ROWS.y * 1e-200), "'y'.*other units"),
    "huge covariate": (FORMULA, with_cell("x", 1e200), "'x'.*other units"),
    "minute by": ("y ~ s(u, by=z)", ROWS.assign(z=ROWS.z * 1e-200), "'z'.*other units"),
    "huge product": ("y ~ x:z:u:w", ROWS.iloc[:, :5] * 1e45, "'x:z:u:w'.*other units"),
    "few rows": ("y ~ x + z + s(u)", ROWS[:4], "too few rows"),
    "few rows for fx": ("y ~ s(u, k=30, fx=True)", ROWS[:20], "too few rows"),
    "no complete row": (FORMULA, ROWS.assign(x=np.nan), "'x' lacks 200"),
    "dependent": ("y ~ x + z + both", ROWS.assign(both=ROWS.x - 2 * ROWS.z), "'both' is a combination of 'x', 'z'"),
    "dependent factors": ("y ~ g + h", ROWS.assign(h=ROWS.g == "c"), r"'h\[True\]' is a combination of 'g\[c\]'"),
    "empty cell": ("y ~ g * h", ROWS.assign(h=(ROWS.x > 0) & (ROWS.g != "c")), r"'g\[c\]:h\[True\]' is constant"),
    "constant covariate": (FORMULA, ROWS.assign(x=0.1), "'x' is constant"),
    "covariate constant but for rounding": (FORMULA, ROWS.assign(x=ROUNDING), "'x' is constant"),
    "curve of a constant": (FORMULA, ROWS.assign(u=3), r"s\(u\).*'u' is constant"),
    "constant by": ("y ~ s(u) + s(u, by=z)", ROWS.assign(z=ROUNDING), "'z' is constant"),
    "curve of a factor": ("y ~ s(g)", ROWS, "'g' is a factor"),
    "one level": (FORMULA, ROWS.assign(g="a"), "'g' has only the level"),
    "a level for each row": (FORMULA, ROWS.assign(g=[f"id{row}" for row in ROWS.index]), "'g' has a level for each"),
    "a second intercept": ("y ~ Intercept", ROWS.assign(Intercept=ROWS.x), "rename that column"),
    "python": ("y ~ __import__('os')", ROWS, "never run as Python"),
    "deep": ("y ~ " + "(" * 5000 + "x" + ")" * 5000, ROWS, "limit is 50"),
    "huge k": ("y ~ s(u, k=1000000)", ROWS, "from 3 to 500"),
    "many coefficients": ("y ~ te(u, x, k=40, by=g)", ROWS, "limit is 3,000"),
}
every_refusal = pytest.mark.parametrize(("formula", "data", "cause"), REFUSED.values(), ids=REFUSED)


@every_refusal
def test_the_library_names_the_cause(formula, data, cause):
    for fit in FITS.values():
        with pytest.raises(sb.InputError, match=cause):
            fit(formula, data)


@every_refusal
def test_the_command_names_the_cause(command, formula, data, cause):
    data.to_csv("rows.csv", index=False)
    for model in ("mean", "quantile"):
        status, output, errors = command(model, "rows.csv", formula)
        assert (status, output) == (2, "")
        assert pd.Series([errors]).str.contains(cause).all(), errors


@pytest.mark.parametrize("tau", [0, 1, 50, np.nan, -0.1, True, None, "0.5", [], [0.5, 0.5], [0.1, np.inf], 1e-300])
def test_an_impossible_quantile(tau):
    with pytest.raises(sb.InputError, match="tau"):
        sb.fit_quantile(FORMULA, ROWS, tau)
    with pytest.raises(sb.InputError, match="tau"):
        QuantileRegressor("x", tau).fit(ROWS[["x"]], ROWS.y)


@every_model
@pytest.mark.parametrize(("weight", "cause"), [(-1, "negative"), (np.nan, "missing"), (np.inf, "infinite")])
def test_an_impossible_weight(fit, weight, cause):
    with pytest.raises(sb.InputError, match=f"'w'.*{cause}"):
        fit(FORMULA, with_cell("w", weight), weights="w")


@pytest.mark.parametrize("tau", [{0.7, 0.3}, iter([0.7, 0.3]), np.array([0.7, 0.3]), pd.Series([0.7, 0.3])])
def test_quantiles_may_come_in_any_collection(tau):
    assert sb.fit_quantile("y ~ x", ROWS, tau, method="fast").taus == (0.3, 0.7)


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        ("fast", {"prior": sb.Prior(sd=1e300)}, "prior's sd"),
        ("mean", {"prior": sb.Prior(sd={"x": 1e-300})}, "prior's sd"),
        ("mean", {"prior": sb.Prior(mean=-1e300, sd=1)}, "prior's mean"),
        ("mean", {"sigma": 1e300}, "sigma"),
        ("fast", {"borrow": "no"}, "borrow"),
        ("fast", {"weights": ROWS.w}, "name of a column"),
        ("mcmc", {"sampling": sb.Sampling(chains=256, draws=10**7)}, "limit"),
    ],
)
def test_an_impossible_setting(model, arguments, cause):
    with pytest.raises(sb.InputError, match=cause):
        FITS[model](FORMULA, ROWS, **arguments)


@exact_models
@pytest.mark.parametrize("sd", [1e6, 1e30])
def test_a_very_wide_prior_is_no_prior(fit, sd):
    formula = FORMULA + " + s(z, k=5, fx=True)"
    assert_allclose(
        fit(formula, ROWS, prior=sb.Prior(sd=sd)).predict(ROWS), fit(formula, ROWS).predict(ROWS), atol=0.01
    )


@exact_models
def test_a_very_narrow_prior_fixes_the_coefficient(fit):
    fixed = fit(FORMULA, ROWS, prior=sb.Prior(mean={"x": 0.9}, sd={"x": 1e-30})).predict(ROWS)
    offset = fit("y ~ offset(0.9 * x) + g + s(u)", ROWS).predict(ROWS)
    assert (abs(fixed.estimate - offset.estimate) < offset.sd).all()
    assert np.median(fixed.sd / offset.sd) == pytest.approx(1, abs=0.2)


@every_model
def test_a_curve_of_another_s_covariate_in_disguise_draws_a_warning(fit):
    with pytest.warns(sb.FitWarning, match=r"s\(v\) is a linear function of other terms"):
        fit("y ~ s(u) + s(v)", ROWS.assign(v=2 * ROWS.u + 1))


@every_model
@pytest.mark.parametrize("distinct", [2, 5])
def test_a_curve_of_few_values_finds_each_one_s_level(fit, distinct):
    u = ROWS.index % distinct
    rows = ROWS.assign(u=u, y=(u - 1.0) ** 2 + 0.1 * ROWS.x)
    assert_allclose(
        fit("y ~ s(u)", rows).predict(rows[:5]).estimate.groupby(level=0).mean(), (u[:5] - 1) ** 2, atol=0.1
    )


@every_model
def test_an_intercept_alone(fit):
    table = fit("y ~ 1", ROWS).coef()
    expected = ROWS.y.quantile(table.tau).to_numpy() if "tau" in table else ROWS.y.mean()
    assert (abs(table.estimate - expected) < table.sd).all()


TABLES = {
    "polars": lambda rows: pl.from_pandas(rows),
    "polars categorical": lambda rows: pl.from_pandas(rows).cast({"g": pl.Categorical}),
    "arrow": lambda rows: pa.table(rows),
    "dict": lambda rows: rows.to_dict("list"),
    "categorical": lambda rows: rows.astype({"g": pd.CategoricalDtype([*LEVELS, "unused"])}),
    "objects": lambda rows: rows.astype(object),
    "nullable": lambda rows: rows.convert_dtypes(),
    "arrow-backed": lambda rows: rows.convert_dtypes(dtype_backend="pyarrow"),
    "float32": lambda rows: rows.astype(dict.fromkeys("yxu", "float32")),
    "duplicated index": lambda rows: rows.set_axis(rows.index // 50),
    "columns reversed": lambda rows: rows.iloc[:, ::-1],
}


@every_model
def test_every_kind_of_table_gives_one_fit(fit, tmp_path):
    rows = with_cell("x", np.nan)
    rows.loc[9, "g"] = None
    rows.to_csv(tmp_path / "rows.csv", index=False)
    expected = fit(FORMULA, rows)
    for name, data in {"file": sb.read_table(tmp_path / "rows.csv"), **{k: f(rows) for k, f in TABLES.items()}}.items():
        result = fit(FORMULA, data)
        assert_frame_equal(result.coef(), expected.coef(), obj=name)
        assert_allclose(result.predict(data), expected.predict(rows), err_msg=name)
        assert str(result.check()) == str(expected.check()), name


@every_model
@pytest.mark.parametrize("kind", ["frame", "arrays"])
def test_a_fit_does_not_follow_later_changes_to_the_data(fit, kind):
    data = ROWS.copy() if kind == "frame" else {name: ROWS[name].to_numpy(copy=True) for name in ROWS}
    result, expected = fit(FORMULA, data), fit(FORMULA, ROWS)
    for name in "yxu":
        if kind == "frame":
            data.loc[:99, name] = 0.5
        else:
            data[name][:100] = 0.5
    assert str(result.check()) == str(expected.check())


@exact_models
@pytest.mark.parametrize("name", [*RESULTS, "tau", "term", "sigma", "level", "row", "chain", "Intercept"])
def test_a_column_may_be_named_like_a_result(fit, name):
    for column, formula in [
        ("y", "{} ~ x + s(u)"),
        ("x", "y ~ 0 + {} + s(u)"),
        ("u", "y ~ x + s({})"),
        ("g", "y ~ s(u, by={})"),
    ]:
        rows = ROWS.rename(columns={column: name})
        result, expected = fit(formula.format(name), rows), fit(formula.format(column), ROWS)
        curves = [each.curve(each.spec.curves[0].block.name) for each in (result, expected)]
        assert curves[0].columns.is_unique
        assert_frame_equal(curves[0].set_axis(curves[1].columns, axis=1), curves[1])
        assert_frame_equal(curves[0][RESULTS], curves[1][RESULTS])
        assert_frame_equal(result.predict(rows), expected.predict(ROWS))
        assert_frame_equal(result.centile(rows), expected.centile(ROWS))
        assert len(result.draws()) == len(expected.draws())
        assert len(str(result.summary()).split()) == len(str(expected.summary()).split())
        assert result.check().ok == expected.check().ok


@pytest.mark.parametrize("model", ["mean", "quantile"])
def test_awkward_names_survive_to_the_saved_file_and_the_report(command, model, tmp_path):
    rows = ROWS.rename(columns={"y": "estimate", "x": "sigma", "u": "tau", "g": "term", "z": "sd"})
    rows.to_csv("rows.csv", index=False)
    formula = "estimate ~ sigma + s(tau, by=term) + s(tau, by=sd)"
    status, output, _ = command(model, "rows.csv", formula, "--save", "a.fit", "--report", "a.html", "--json")
    assert status == 0
    terms = ["Intercept", "sigma", "term[a b]", "term[c]"]
    assert [row["term"] for row in json.loads(output)["coef"]] == sb.load("a.fit").coef().term.tolist() == terms
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert all(f"s(tau, by=term)[{level}]" in page for level in LEVELS)
    assert command("predict", "a.fit", "rows.csv", "--keep", "estimate", "--output", "out.csv")[0] == 0
    assert_allclose(pd.read_csv("out.csv")[RESULTS], sb.load("a.fit").predict(rows)[RESULTS])


@every_model
@pytest.mark.parametrize(
    ("column", "scale", "shift"),
    [("y", 1e-9, 0), ("y", 1, 1e9), ("y", 1e40, 0), ("x", 1e-9, 0), ("x", 1, 1e9), ("u", 1e12, 0), ("u", 1, 1e9),
     ("z", 1e9, 0), ("z", 1, 1e6)],
)  # fmt: skip
def test_units_change_only_the_units_of_the_answer(fit, column, scale, shift):
    formula, rows = FORMULA + " + s(u, by=z)", ROWS.assign(**{column: ROWS[column] * scale + shift})
    table, expected = fit(formula, rows).predict(rows), fit(formula, ROWS).predict(ROWS)
    if column == "y":
        table = table.assign(estimate=(table.estimate - shift) / scale, sd=table.sd / scale)
    # Rounding may send a chain another way, which leaves Monte Carlo error.
    tolerance = 0.25 if fit is FITS["mcmc"] else 0.01
    assert (abs(table.estimate - expected.estimate) / expected.sd).max() < tolerance
    assert_allclose(table.sd, expected.sd, rtol=tolerance)


@pytest.fixture(scope="module", params=[(name, saved) for name in FITS for saved in ("fresh", "loaded")], ids="-".join)
def fitted(request, tmp_path_factory):
    result, path = FITS[request.param[0]](FORMULA, ROWS), tmp_path_factory.mktemp("fits") / "a.fit"
    result.save(path)
    return sb.load(path) if request.param[1] == "loaded" else result


@pytest.mark.parametrize("column", ["x", "u", "g"])
def test_a_missing_value_blanks_its_own_row(fitted, column):
    table, whole = fitted.predict(with_cell(column, None)), fitted.predict(ROWS)
    assert table.loc[[7], RESULTS].isna().all(axis=None)
    assert_frame_equal(table.drop(7), whole.drop(7))
    assert fitted.predict({**ROWS.iloc[0], column: [None]})[RESULTS].isna().all(axis=None)


def test_one_row_or_none(fitted):
    whole = fitted.predict(ROWS)
    assert_frame_equal(fitted.predict(ROWS.iloc[[5], ::-1]), whole.loc[[5]], check_index_type=False)
    for empty in (ROWS[:0], {"x": [], "u": [], "g": []}, pl.from_pandas(ROWS[:0])):
        assert fitted.predict(empty).shape == (0, whole.shape[1])
    assert fitted.curve("s(u)", []).empty


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fit: fit.predict(with_cell("g", "d")), r"'d'.*known levels are 'A\+', 'a b', 'c'"),
        (lambda fit: fit.check(with_cell("g", "d")), "'d'.*known levels"),
        (lambda fit: fit.predict(ROWS.drop(columns="u")), "no column 'u'"),
        (lambda fit: fit.predict(with_cell("x", np.inf)), "'x' has an infinite"),
        (lambda fit: fit.predict(with_cell("u", 1e200)), "'u'.*other units"),
        (lambda fit: fit.predict(ROWS.assign(x="high")), "'x' is a factor"),
        (lambda fit: fit.predict(ROWS.to_numpy()), "must be a pandas"),
        (lambda fit: fit.predict(ROWS, level=95), "level"),
        (lambda fit: fit.summary(np.nan), "level"),
        (lambda fit: fit.curve("s(v)"), r"Did you mean 's\(u\)'"),
        (lambda fit: fit.curve("s(u)", [np.nan]), "missing"),
        (lambda fit: fit.curve("s(u)", [1e200]), "'u'.*other units"),
        (lambda fit: fit.curve("s(u)", "high"), "needs numbers"),
        (lambda fit: fit.check(ROWS[:0]), "no rows"),
        (lambda fit: fit.covariance("robust"), "kind"),
        (lambda fit: fit.plot("nothing"), "nothing"),
        (lambda fit: fit.save("no/such/folder/a.fit"), "folder"),
        (lambda fit: fit.report("no/such/folder/a.html"), "folder"),
        (lambda fit: fit.save(None), "path"),
        (lambda fit: fit.report(None), "path"),
    ],
)
def test_a_bad_question_names_the_cause(fitted, call, cause):
    with pytest.raises(sb.InputError, match=cause):
        call(fitted)


@pytest.mark.parametrize("estimator", [MeanRegressor("x + g + s(u)"), QuantileRegressor("x + g + s(u)", seed=1)])
def test_the_estimators_follow_the_same_rules(estimator):
    rows = ROWS.set_axis(ROWS.index // 50)
    expected = (sb.fit_mean if isinstance(estimator, MeanRegressor) else partial(sb.fit_quantile, seed=1))(
        FORMULA, ROWS
    )
    estimator.fit(rows.assign(y=0), rows.y)
    assert_allclose(estimator.predict(pl.from_pandas(ROWS.iloc[:, ::-1])), expected.predict(ROWS).estimate)
    assert np.flatnonzero(np.isnan(estimator.predict(with_cell("u", np.nan)))).tolist() == [7]
    assert estimator.predict(ROWS[:0]).shape == (0,)
    with pytest.raises(sb.InputError, match="known levels"):
        estimator.predict(with_cell("g", "d"))
    for y, weights, cause in [
        (ROWS.y, -ROWS.w, "negative"),
        (with_cell("y", np.inf).y, None, "y contains infinity"),
        (ROWS.y[:5], None, "inconsistent numbers"),
        (ROWS.g, None, "y must hold numbers"),
    ]:
        with pytest.raises(sb.InputError, match=cause):
            estimator.fit(ROWS, y, weights)
