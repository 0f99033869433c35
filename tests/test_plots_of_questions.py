"""Maps, differences, effects, centiles and predictive distributions show the numbers that the tables give."""

import base64
import re
from itertools import pairwise

import numpy as np
import pytest
from kinds import mixed_rows
from matplotlib.figure import Figure
from test_plots import lines, panels

import semibayes as sb

pytestmark = pytest.mark.filterwarnings("ignore::semibayes.FitWarning", "ignore:Glyph")

ROWS = mixed_rows().assign(on=lambda rows: (rows["nurse"] > 2) * 1, z=lambda rows: rows["收入"])
VARYING, GROUPED, PAIR = "s(v, by=z)", "s(u, by=blood type)", ("A+", "a b")


@pytest.fixture(scope="module")
def fit():
    formula = "log(y) ~ x + on + s(dose) + s(v, by=z) + s(u, by=`blood type`)"
    return sb.fit_quantile(formula, ROWS, [0.1, 0.5, 0.9], method="fast")


@pytest.fixture(scope="module")
def censored():
    """One arm's follow-up ends before its median."""
    stop = np.where(ROWS["on"] == 1, ROWS["y"].quantile(0.3), ROWS["y"].quantile(0.8))
    rows = ROWS.assign(time=np.minimum(ROWS["y"], stop), seen=(ROWS["y"] <= stop) * 1)
    rows["arm"] = rows["on"].map({0: "a", 1: "b"})
    return sb.fit_quantile("Surv(time, seen) ~ s(u, by=arm)", rows, [0.1, 0.5], method="fast")


def inside(path, points):
    """By the even-odd rule, as a filled contour's holes are rings of their own."""
    return sum(type(path)(ring).contains_points(points) for ring in path.to_polygons()) % 2 == np.ones(len(points))


def read_map(axes, points):
    """At each point, the values that its colour lies between (NaN if it is blank), and whether it is hatched."""
    filled, ranges = axes.collections[0], np.full((2, len(points)), np.nan)
    edges = [-np.inf] * (filled.extend in ("min", "both")) + [*filled.levels, np.inf]
    for path, ends in zip(filled.get_paths(), pairwise(edges), strict=False):
        ranges[:, inside(path, points)] = np.array(ends)[:, None]
    hatches = [one.get_paths()[0] for one in axes.collections if any(getattr(one, "hatches", ()))]
    return *ranges, inside(hatches[0], points) if hatches else np.zeros(len(points), bool)


def assert_maps(drawn, title, table, axes):
    points = table[axes].to_numpy(float)
    for name, column in ((f"{title}: uncertainty", "sd"), (title, "estimate")):
        low, high, hatched = read_map(drawn[name], points)
        slack = 0.2 * np.diff(drawn[name].collections[0].levels)[0]
        assert ((low - slack <= table[column]) & (table[column] <= high + slack)).all()
    margin = np.maximum(table["lower"], -table["upper"]) / table["sd"]
    clear = margin.abs() > 0.1
    np.testing.assert_array_equal(hatched[clear], margin[clear] < 0)
    return hatched


def assert_lines(axes, table):
    """`table` gives the rows for the lines' x."""
    drawn = np.array([line.get_ydata() for line in lines(axes)])
    held = np.isfinite(drawn[0])
    table = table(lines(axes)[0].get_xdata()[held])
    np.testing.assert_allclose(drawn[:, held].ravel(), table["estimate"], atol=1e-9)
    edge, last = axes.collections[-1].get_paths()[0].vertices[:, 1], table.iloc[-held.sum() :]
    assert (edge.min(), edge.max()) == pytest.approx((last["lower"].min(), last["upper"].max()))


@pytest.mark.parametrize("simultaneous", [False, True])
def test_a_quantile_map_is_the_curve_at_each_tau_and_hatched_where_it_may_be_zero(fit, simultaneous):
    drawn = panels(fit, "quantile_map", level=0.9, simultaneous=simultaneous)
    assert list(drawn) == [VARYING, f"{VARYING}: uncertainty"]
    assert drawn[VARYING].get_ylim() == (0.1, 0.9)
    table = fit.curve(VARYING, level=0.9, tau=[0.14, 0.3, 0.62, 0.86], simultaneous=simultaneous)
    hatched = assert_maps(drawn, VARYING, table[table["v"].between(0.02, 0.98)], ["v", "tau"])
    assert 0.1 < hatched.mean() < 0.9


def test_a_map_is_blank_without_rows_and_blank_places_set_no_colours(tmp_path):
    u, v = np.random.default_rng(1).uniform(size=(2, 2500))
    kept = (u + v < 1.1) & (np.hypot(u - 0.3, v - 0.3) > 0.17)
    rows = {"u": u[kept], "v": v[kept], "y": (5 * (u + v) + np.random.default_rng(2).normal(0, 0.2, 2500))[kept]}
    fit = sb.fit_mean("y ~ te(u, v)", rows)
    fit.save(tmp_path / "fit")
    loaded, corner_hole_rows = sb.load(tmp_path / "fit"), [(0.8, 0.8), (0.3, 0.3), (0.6, 0.2)]
    for drawn, blank in ((panels(fit), 2), (panels(loaded), 1), (panels(loaded, data=rows), 2)):
        for axes in drawn.values():
            assert np.isnan(read_map(axes, corner_hole_rows)[0]).tolist() == [True, blank == 2, False]
        at = {"u": [0.6, 0.1, 0.05], "v": [0.2, 0.8, 0.1]}
        assert_maps(drawn, "te(u, v)", fit.curve("te(u, v)", at), ["u", "v"])
        assert drawn["te(u, v)"].collections[0].levels[-1] < 0.6 * fit.curve("te(u, v)")["estimate"].max()


def test_maps_stay_beside_their_uncertainty_and_ticks_keep_apart():
    rows = ROWS.assign(east=-93.65 + ROWS["u"] / 50, big=ROWS["dose"] * 2e5)
    fit = sb.fit_quantile("y ~ s(big) + te(east, v, k=4) + te(when, w, k=4)", rows, [0.2, 0.8], method="fast")
    figure = fit.plot(figure=Figure())
    figure.draw_without_rendering()
    drawn = {axes.get_title("left").replace("\n", " "): axes for axes in figure.axes if axes.get_title("left")}
    assert len(drawn) == 9
    for title, axes in drawn.items():
        if title.endswith(": uncertainty"):
            own, left = axes.get_position(), drawn[title.removesuffix(": uncertainty")].get_position()
            assert own.y0 == pytest.approx(left.y0)
            assert 0 < own.x0 - left.x1 < 0.2
        boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
        assert len(boxes) > 1
        assert all(second.x0 - first.x1 > 2 for first, second in pairwise(boxes))


def test_differences_between_quantiles(fit):
    drawn = panels(fit, "difference", level=0.8, simultaneous=True)
    for curve in fit.spec.curves:
        axes = drawn[f"{curve.name}\nτ = 0.9 less τ = 0.1"]
        assert_lines(axes, lambda x, name=curve.name: fit.difference(0.1, 0.9, name, x, 0.8, simultaneous=True))
    (axes,) = panels(fit, "difference", terms=["x", "on"], quantiles=(0.75, 0.2)).values()
    table = fit.difference(0.75, 0.2).set_index("term").loc[["x", "on"], ["lower", "upper"]]
    np.testing.assert_allclose(np.array(axes.collections[0].get_segments())[:, :, 0], table)


def test_differences_between_groups(fit):
    (axes,) = panels(fit, "difference", groups=PAIR).values()
    assert axes.get_title("left") == f"{GROUPED}\na b less A+"
    assert_lines(axes, lambda x: fit.group_difference(GROUPED, *PAIR, x))
    (axes,) = panels(fit, "difference", groups=PAIR, quantiles=(0.1, 0.5)).values()
    assert_lines(axes, lambda x: fit.difference(0.1, 0.5, GROUPED, x, groups=PAIR))


@pytest.mark.parametrize("column", [ROWS["when"], ROWS["when"].dt.time, ROWS["when"] - ROWS["when"].min()])
def test_differences_along_times(column):
    rows = ROWS.assign(t=column, side=ROWS["on"] == 1)
    fit = sb.fit_mean("y ~ s(t, by=side)", rows.astype({"side": str}))
    (axes,) = panels(fit, "difference", groups=(False, True)).values()
    drawn, table = lines(axes)[0].get_ydata(), fit.group_difference("s(t, by=side)", False, True)["estimate"]
    assert (np.nanmin(drawn), np.nanmax(drawn)) == pytest.approx((table.min(), table.max()), abs=0.02)


def test_a_gap_between_surfaces_is_a_map():
    fit = sb.fit_mean("y ~ te(u, v, by=`blood type`, k=4)", ROWS)
    drawn, at = panels(fit, "difference", groups=PAIR), {"u": [0.3, 0.5, 0.7], "v": [0.6, 0.5, 0.3]}
    assert_maps(drawn, next(iter(drawn)), fit.group_difference(fit.spec.curves[0].block.name, *PAIR, at), ["u", "v"])


def test_effects_against_tau_along_a_number_and_side_by_side(fit):
    drawn = panels(fit, "effects", variable="blood type", by="on", scale="original", tau=[0.2, 0.4, 0.6])
    table = fit.effects("blood type", by="on", scale="original", tau=[0.2, 0.4, 0.6])
    assert len(drawn) == 4
    for (contrast, on), own in table.groupby(["contrast", "on"]):
        axes = drawn[f"blood type: {contrast}, on = {on:g}"]
        np.testing.assert_allclose(lines(axes)[0].get_xydata(), own[["tau", "estimate"]])
        np.testing.assert_allclose(np.array(axes.collections[0].get_segments())[:, :, 1], own[["lower", "upper"]])
        assert axes.get_ylabel() == "effect on y"
    rows = ROWS.assign(tenth=ROWS["v"].round(1))
    (axes,) = panels(fit, "effects", variable="z", by="tenth", data=rows).values()
    assert_lines(axes, lambda x: fit.effects("z", rows, "tenth").query("tenth in @x"))
    mixed = sb.fit_mean("y ~ x * `blood type` + (1 + x | clinic)", ROWS)
    (axes,) = panels(mixed, "effects", variable="x", by="blood type").values()
    np.testing.assert_allclose(lines(axes)[0].get_xdata(), mixed.effects("x", by="blood type")["estimate"])


def assert_predictive(fit, rows, **options):
    figure = fit.plot("predictive", data=rows, band=0.7, figure=Figure(), **options)
    for index, (bars, chances) in enumerate(zip(figure.axes[::2], figure.axes[1::2], strict=True)):
        row = rows.iloc[[index]]

        def above(x, row=row):
            return fit.exceedance(row.loc[row.index.repeat(len(x))], x, **options)

        assert_lines(chances, above)
        *bins, shade = bars.patches
        edges = [bins[0].get_x(), *(one.get_x() + one.get_width() for one in bins)]
        heights = [one.get_height() for one in bins]
        np.testing.assert_allclose(heights, -np.diff(above(edges)["estimate"]), atol=1e-9)
        assert sum(heights) > 0.99
        assert max(heights) < 0.5
        limits = fit.band(row, 0.7, **options).iloc[0][["lower", "upper"]].tolist()
        assert [shade.get_x(), shade.get_x() + shade.get_width()] == pytest.approx(limits)
    return [axes.get_title("left") for axes in figure.axes[::2]]


def test_a_predictive_distribution_is_that_of_exceedance_and_band(fit, tmp_path):
    fit.save(tmp_path / "fit")
    rows = ROWS.iloc[[0, 0]].assign(dose=[1.5, 9])
    assert assert_predictive(sb.load(tmp_path / "fit"), rows, scale="original") == ["dose = 1.5", "dose = 9"]
    mixed = sb.fit_mean("log(y) ~ x + (1 + x | clinic)", ROWS)
    assert_predictive(mixed, ROWS[["x"]][:1], new_groups=True, scale="original")


def test_a_centile_chart_names_every_line():
    fit = sb.fit_quantile("log(y) ~ s(dose) + on", ROWS, method="fast")
    usual = [0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97]
    for on, axes in enumerate(panels(fit, "centiles", by="on", scale="original").values()):
        assert [text.get_text() for text in axes.texts] == ["3rd", "10th", "25th", "50th", "75th", "90th", "97th"]
        table = fit.predict({"dose": lines(axes)[0].get_xdata(), "on": on}, scale="original", tau=usual)
        np.testing.assert_allclose(np.array([line.get_ydata() for line in lines(axes)]).T.ravel(), table["estimate"])
        np.testing.assert_allclose([text.xy[1] for text in axes.texts], table["estimate"][-7:])


@pytest.mark.parametrize(("count", "shown"), [(19, 19), (99, 11)])
def test_many_quantiles_have_one_band_and_names_that_keep_apart(count, shown):
    fit = sb.fit_quantile("y ~ s(dose)", ROWS, np.arange(1, count + 1) / (count + 1), method="fast")
    (curve,), (fan,) = panels(fit).values(), panels(fit, "fan").values()
    for axes in (curve, fan):
        assert len(lines(axes)) == shown
        assert len(axes.collections) == 2  # with the rug, or the points
    taus = [float(text.get_text().removeprefix("τ = ")) for text in fan.texts]
    assert (len(taus), taus[0], taus[-1]) == (shown, fit.taus[0], fit.taus[-1])
    ends = fit.predict({"dose": [ROWS["dose"].max()]}, tau=taus)["estimate"]
    np.testing.assert_allclose([text.xy[1] for text in fan.texts], ends)
    fan.figure.draw_without_rendering()
    points = np.diff([text.get_position()[1] for text in fan.texts]) * fan.bbox.height * 72 / fan.figure.dpi
    assert points.min() >= fan.texts[0].get_size()


def test_two_values_have_nothing_between_them():
    fit = sb.fit_quantile("y ~ on", ROWS, [0.2, 0.8], method="fast")
    (axes,) = panels(fit, "fan").values()
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0", "1"]
    for line, (tau, on) in zip(axes.lines, [(0.2, 0), (0.2, 1), (0.8, 0), (0.8, 1)], strict=True):
        assert np.abs(line.get_xdata() - on).max() < 0.3
        np.testing.assert_allclose(line.get_ydata(), fit.predict({"on": [on, on]}, tau=tau)["estimate"])


def test_an_infinite_limit_runs_off_the_axes(censored):
    table = censored.group_difference("s(u, by=arm)", "a", "b")
    assert np.isinf(table.query("tau == 0.5")["upper"]).all()
    (axes,) = panels(censored, "difference", groups=("a", "b")).values()
    low, high = axes.get_ylim()
    assert axes.collections[-1].get_paths()[0].vertices[:, 1].max() > high
    finite = table[["estimate", "lower", "upper"]].to_numpy()
    assert high - low < 1.2 * np.ptp(np.r_[0, finite[np.isfinite(finite)]])
    (axes,) = panels(censored, "coefficients").values()
    assert axes.collections[0].get_segments()[-1][1, 1] > axes.get_ylim()[1]
    (axes,) = panels(censored, "difference", terms="arm[b]").values()
    assert axes.collections[0].get_segments()[0][1, 0] > axes.get_xlim()[1]


def test_what_censoring_hides_is_marked(censored):
    drawn = panels(censored, "quantile_map")
    table = censored.curve("s(u, by=arm)[b]", [0.2, 0.5, 0.8], tau=[0.12, 0.48])
    hatched = read_map(drawn["s(u, by=arm)[b]"], table[["u", "tau"]].to_numpy())[2]
    np.testing.assert_array_equal(hatched, (table["lower"] < 0) & (table["upper"] > 0))
    bars = panels(censored, "predictive", data={"u": [0.5], "arm": "a"})["Predictive distribution"]
    seen, hidden = bars.containers
    assert "censoring" in hidden.get_label()
    edges = [seen[-1].get_x() + seen[-1].get_width(), hidden[0].get_x() + hidden[0].get_width()]
    assert (censored.exceedance({"u": [0.5, 0.5], "arm": "a"}, edges)["lower"] == 0).tolist() == [False, True]


def test_a_family_s_map_and_gap_are_on_its_link_s_scale():
    rows = ROWS.assign(count=np.random.default_rng(0).poisson(np.exp(1 + ROWS["u"] + ROWS["v"])))
    fit = sb.fit_mean("count ~ te(v, w, k=4) + s(u, by=`blood type`)", rows, family="poisson")
    assert_maps(panels(fit), "te(v, w)", fit.curve("te(v, w)", {"v": [0.2, 0.5, 0.8], "w": 1.2}), ["v", "w"])
    (axes,) = panels(fit, "difference", groups=PAIR).values()
    assert_lines(axes, lambda x: fit.group_difference(GROUPED, *PAIR, x))
    assert axes.get_ylabel() == "gap in log of mean count"


def test_a_loaded_fit_s_report_has_the_map_with_its_uncertainty(fit, tmp_path):
    fit.save(tmp_path / "fit")
    sb.load(tmp_path / "fit").report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    (picture,) = re.findall(r'alt="Effects across the distribution[^>]*base64,([^"]+)', page)
    text = base64.b64decode(picture).decode()
    assert all(f">{label}<" in text for label in ("quantile τ", "coefficient of z", "standard deviation"))


@pytest.mark.parametrize(
    ("what", "options", "message"),
    [
        ("quantile_map", {"tau": 0.5}, "at least two quantiles"),
        ("quantile_map", {"terms": "s(z)"}, "no curve"),
        ("difference", {"quantiles": 0.5}, "must be a pair"),
        ("difference", {"quantiles": ("a", 0.5)}, "between 0 and 1"),
        ("difference", {"quantiles": ("a", 0.5), "groups": PAIR}, "between 0 and 1"),
        ("difference", {"quantiles": (0.5, 0.5)}, "two different"),
        ("difference", {"tau": [0.1, 0.9]}, "pass quantiles="),
        ("difference", {"groups": ("A+", "B")}, "no level 'B'"),
        ("difference", {"groups": PAIR, "terms": "s(dose)"}, "one curve only"),
        ("effects", {}, "Name the variable"),
        ("effects", {"variable": "doze"}, "Did you mean 'dose'"),
        ("predictive", {}, "data="),
        ("predictive", {"data": ROWS}, "from 1 to 18 rows"),
        ("predictive", {"data": ROWS[:1].assign(x=np.nan)}, "missing value"),
        ("centiles", {"tau": np.arange(1, 30) / 30}, "at most 19"),
    ],
)
def test_bad_requests(fit, what, options, message):
    with pytest.raises(sb.InputError, match=message):
        fit.plot(what, **options)


@pytest.mark.parametrize("what", ["quantile_map", "difference", "centiles"])
def test_a_mean_has_no_quantiles_to_draw(what):
    with pytest.raises(sb.InputError, match="mean fit"):
        sb.fit_mean("y ~ s(u)", ROWS).plot(what)
