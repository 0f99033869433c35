"""Pictures show the numbers that the tables give, under the user's own names."""

import io
import warnings

import matplotlib.dates
import numpy as np
import pandas as pd
import pytest
from kinds import BLOOD, mixed_rows
from matplotlib import pyplot
from matplotlib.figure import Figure

import semibayes as sb

pytestmark = [
    pytest.mark.filterwarnings("ignore::semibayes.FitWarning"),
    pytest.mark.filterwarnings("ignore:Glyph"),  # the machine may have no Chinese font
]

ROWS = mixed_rows()
TERMS = (
    'x + s(u, by=`blood type`) + s(v, by=收入) + s(when) + s(hour(when), bs="cc", domain=(0, 24)) '
    '+ s(dose, monotone="increasing") + (1 | clinic)'
)


@pytest.fixture(scope="module", params=["quantile", "mean"])
def fit(request):
    if request.param == "mean":
        return sb.fit_mean(f"y ~ {TERMS} + local(w)", ROWS)
    return sb.fit_quantile(f"y ~ {TERMS}", ROWS, [0.1, 0.5, 0.9], method="fast")


def panels(fit, what=None, **options):
    figure = fit.plot(what, figure=Figure(), **options)
    return {axes.get_title("left"): axes for axes in figure.axes if axes.get_title("left")}


def lines(axes):
    """Without the lines to compare with, which have two points."""
    return [line for line in axes.lines if len(line.get_xdata()) > 2]


def svg(figure):
    with matplotlib.rc_context({"svg.fonttype": "none"}), io.StringIO() as file:
        figure.savefig(file, format="svg")
        return file.getvalue()


def test_each_curve_is_drawn_with_its_band(fit):
    drawn = panels(fit, level=0.8)
    assert list(drawn) == [curve.name for curve in fit.spec.curves]
    for name, axes in drawn.items():
        x = lines(axes)[0].get_xdata()
        table = fit.curve(name, at=x, level=0.8)
        np.testing.assert_allclose(np.ravel([line.get_ydata() for line in lines(axes)]), table["estimate"], atol=1e-6)
        edge, last = axes.collections[-2].get_paths()[0].vertices[:, 1], table.iloc[-len(x) :]
        assert (edge.min(), edge.max()) == pytest.approx((last["lower"].min(), last["upper"].max()), abs=1e-6)
        assert axes.get_xlabel() in table.columns
    assert drawn["s(v, by=收入)"].get_ylabel() == "coefficient of 收入"


def test_a_rug_shows_the_rows_of_its_own_level(fit):
    (axes,) = panels(fit, "s(u, by=blood type)[a b]").values()
    marks = {segment[0, 0] for segment in axes.collections[-1].get_segments()}
    own = ROWS.loc[ROWS["blood type"] == "a b", "u"]
    assert marks <= set(own)
    assert len(marks) > 0.8 * len(own)


@pytest.mark.parametrize(
    ("what", "title"), [("curves", "s(when)"), ("fan", "Along when"), ("calibration", "Along when")]
)
def test_dates_show_as_dates(fit, what, title):
    axes = panels(fit, what)[title]
    assert "2024" in [label.get_text() for label in axes.get_xticklabels()]
    assert matplotlib.dates.num2date(np.mean(axes.get_xlim())).strftime("%Y-%m") in ("2023-08", "2023-09")


def test_times_of_day_show_no_date():
    text = svg(sb.fit_mean("y ~ s(clock)", ROWS.assign(clock=ROWS["when"].dt.time)).plot(figure=Figure()))
    assert ">12:00<" in text
    assert "Jan" not in text


def test_a_fan_is_the_prediction_for_a_typical_row(fit):
    drawn = panels(fit, "fan", along="u", by="blood type")
    assert list(drawn) == [f"blood type = {level}" for level in BLOOD]
    assert len({axes.get_ylim() for axes in drawn.values()}) == 1
    simple = "log(y) ~ x + I(x^2) + s(u) + `blood type` + offset(w / 9) + (1 | clinic)"
    fit = sb.fit_quantile(simple, ROWS, fit.taus, method="fast") if fit.taus else sb.fit_mean(simple, ROWS)
    scale = "original" if fit.taus else "formula"
    (axes,) = panels(fit, "fan", along="x", scale=scale).values()
    typical = ROWS[["u", "w"]].quantile(0.5, interpolation="lower").to_dict()
    typical |= {"blood type": ROWS["blood type"].mode()[0], "clinic": "new", "x": lines(axes)[0].get_xdata()}
    drawn = np.array([line.get_ydata() for line in lines(axes)])
    np.testing.assert_allclose(drawn.T.ravel(), fit.predict(typical, scale=scale)["estimate"])
    x, y = axes.collections[0].get_offsets().T
    below = [np.mean(y < np.interp(x, typical["x"], line)) for line in drawn]
    assert below == pytest.approx(fit.taus or [0.5], abs=0.06)


def test_a_fan_of_one_covariate_shows_the_rows_as_they_are():
    fit = sb.fit_quantile("Surv(time, seen) ~ s(u)", ROWS, [0.25, 0.5], method="fast")
    (axes,) = panels(fit, "fan").values()
    for points, seen in zip(axes.collections, (1, 0), strict=False):
        np.testing.assert_allclose(points.get_offsets(), ROWS.loc[ROWS["seen"] == seen, ["u", "time"]])
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("u", "time")


def test_coefficients_against_tau_and_side_by_side():
    taus = np.arange(1, 10) / 10
    fit = sb.fit_quantile("y ~ x + `blood type`", ROWS, taus, method="fast")
    for name, axes in panels(fit).items():
        np.testing.assert_allclose(
            lines(axes)[0].get_xydata(), fit.coef().set_index("term").loc[name, ["tau", "estimate"]]
        )
    fit = sb.fit_mean("y ~ x + `blood type`", ROWS)
    (axes,) = panels(fit).values()
    assert [label.get_text() for label in axes.get_yticklabels()] == ["x", "blood type[a b]", "blood type[北京]"]
    np.testing.assert_allclose(
        np.array(axes.collections[0].get_segments())[:, :, 0], fit.coef()[["lower", "upper"]][1:]
    )


def test_groups_are_ranked(fit):
    (axes,) = panels(fit, "groups").values()
    ranked = fit.random_effects().groupby("group")["estimate"].median().sort_values(ascending=False)
    assert [label.get_text() for label in axes.get_yticklabels()] == ranked.index.tolist()


def test_a_surface_has_its_covariates_the_right_way_round():
    rows = ROWS.assign(y=3 * ROWS["u"] + 0.1 * ROWS["x"])
    drawn = panels(sb.fit_mean("y ~ te(u, when)", rows))
    assert list(drawn) == ["te(u, when)", "te(u, when): uncertainty"]
    axes = drawn["te(u, when)"]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("u", "when")
    bands = [path.vertices[:, 0].mean() for path in axes.collections[0].get_paths() if len(path)]
    assert bands == sorted(bands)
    assert bands[-1] - bands[0] > 0.8


def test_traces_are_the_draws():
    sampling = sb.Sampling(chains=3, draws=50, warmup=50)
    fit = sb.fit_quantile("y ~ x + s(u)", ROWS, [0.3, 0.6], posterior="ald", sampling=sampling, seed=1)
    drawn = panels(fit, "trace", tau=0.6)
    assert list(drawn) == [f"{name}, τ = 0.6" for name in ("Intercept", "x", "s(u)", "delta2[s(u)]", "sigma")]
    np.testing.assert_array_equal([line.get_ydata() for line in drawn["x, τ = 0.6"].lines], fit.draws()["x"][1])


def test_calibration_marks_a_missing_curve():
    rows = ROWS.assign(y=np.cos(6 * ROWS["u"]) + 0.2 * ROWS["x"])
    for formula, marked in (("y ~ u", True), ("y ~ s(u)", False)):
        fit = sb.fit_quantile(formula, rows, method="fast")
        axes, shares = panels(fit, "calibration")["Along u"], fit.check().shares.query("covariate == 'u'")
        np.testing.assert_allclose(lines(axes)[0].get_ydata(), shares["share"] - 0.5)
        assert ("beyond chance" in axes.get_legend_handles_labels()[1]) == marked


def test_residuals():
    fit = sb.fit_mean("y ~ x + s(u)", ROWS)
    fitted = fit.predict(ROWS)["estimate"]
    points = panels(fit, "residuals")["Residuals against the fit"].collections[0].get_offsets()
    np.testing.assert_allclose(points, np.column_stack([fitted, ROWS["y"] - fitted]), atol=1e-9)


def test_a_loaded_fit_draws_the_same_once_it_has_rows(fit, tmp_path):
    fit.save(tmp_path / "fit")
    loaded = sb.load(tmp_path / "fit")
    assert len(panels(loaded)["s(when)"].collections) == len(panels(fit)["s(when)"].collections) - 1
    with pytest.raises(sb.InputError, match="data="):
        loaded.plot("fan")
    assert list(panels(loaded, "groups", data=ROWS)) == list(panels(fit, "groups"))
    fans = panels(loaded, "fan", along="u", data=ROWS), panels(fit, "fan", along="u")
    np.testing.assert_allclose(*(fan["Along u"].collections[0].get_offsets() for fan in fans))


def test_names_are_text_and_find_a_font():
    # The usual font lacks the last letter, which another of matplotlib's own fonts has.
    rows = pd.DataFrame({r"$\cost$ in $": ROWS["u"], "_y ⌖": ROWS["y"]})
    figure = sb.fit_mean(r"`_y ⌖` ~ s(`$\cost$ in $`)", rows).plot()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        text = svg(figure)
    assert r">$\cost$ in $<" in text
    assert ">effect on _y ⌖<" in text
    assert pyplot.fignum_exists(figure.number)
    pyplot.close(figure)


def test_too_many_panels_are_cut_with_a_warning(monkeypatch):
    monkeypatch.setattr("semibayes.plots.MOST_PANELS", 2)
    with pytest.warns(sb.FitWarning, match="first 2 of 3 panels"):
        assert len(panels(sb.fit_mean("y ~ s(u, by=`blood type`)", ROWS))) == 2


@pytest.mark.parametrize(
    ("what", "options", "message"),
    [
        ("fans", {}, "Did you mean 'fan'"),
        ("s(doze)", {}, r"Did you mean 's\(dose\)'"),
        ("curves", {"along": "u"}, "no option 'along'"),
        ("curves", {"tau": 0.123}, "not fitted"),
        ("curves", {"level": 95}, "level"),
        ("fan", {"level": 95}, "level"),
        ("fan", {"along": "blood type"}, "along cannot be"),
        ("fan", {"by": "u"}, "by cannot be"),
        ("coefficients", {"terms": []}, "at least one"),
    ],
)
def test_bad_requests(fit, what, options, message):
    open_figures = pyplot.get_fignums()
    with pytest.raises(sb.InputError, match=message):
        fit.plot(what, **options)
    assert pyplot.get_fignums() == open_figures


def test_a_mean_fit_has_no_traces():
    with pytest.raises(sb.InputError, match="MCMC|trace"):
        sb.fit_mean("weight ~ weeks", sb.example("births")).plot("trace")
