"""The design against independent answers, and its replay on new rows."""

import numpy as np
import pandas as pd
import pytest
from kinds import mixed_rows
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import semibayes as sb
from semibayes.design import build, training_sample
from semibayes.linalg.rows import RowMatrix
from semibayes.terms import parse
from semibayes.terms.splines import Spline

ROWS = mixed_rows(300).rename(columns={"blood type": "g", "收入": "z"}).assign(h=lambda rows: rows.v > 0.5)
FITS = {"mean": sb.fit_mean, "fast": lambda formula, data: sb.fit_quantile(formula, data, 0.3, method="fast")}
both_models = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


def functions(spline, x, derivative=False):
    out = RowMatrix.zeros(len(x), spline.runs, spline.size)
    spline.fill(np.asarray(x, float), out, 0, np.zeros(1, int), np.ones(1), derivative)
    return out.dense()[:, : spline.size]


def designed(terms, rows=ROWS):
    formula = parse(f"y ~ {terms}")
    return build(formula, training_sample(formula, rows))


def columns(terms):
    model = designed(terms)[1]
    return model.rows.dense() @ model.basis


def rank(*matrices):
    joined = np.hstack(matrices)
    return np.linalg.matrix_rank(joined / np.linalg.norm(joined, axis=0), tol=1e-9)


@pytest.mark.parametrize("degree", range(1, 6))
def test_even_splines_are_scipy_s(degree):
    x, knots = np.linspace(2, 5, 41), 2 + 3 * np.arange(-degree, 13) / (12 - degree)
    spline, expected = Spline.even(2, 5, 12, degree), BSpline(knots, np.eye(12), degree)
    assert_allclose(functions(spline, x), expected(x), atol=1e-12)
    assert_allclose(functions(spline, x[:-1] + 0.001, True), expected(x[:-1] + 0.001, 1), atol=1e-10)


@pytest.mark.parametrize("degree", range(1, 6))
def test_uneven_splines_span_scipy_s(degree):
    x = np.sort(np.random.default_rng(0).lognormal(size=300))
    spline = Spline.following(x, 12, degree)
    theirs = BSpline.design_matrix(x, np.pad(spline.breaks, degree, mode="edge"), degree).toarray()
    ours = functions(spline, x)
    assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-8)
    assert_allclose(ours.sum(axis=1), 1)


@both_models
def test_a_curve_continues_along_its_tangent(fit):
    result = fit("y ~ s(u)", ROWS)
    for end, way in ((ROWS.u.min(), -1), (ROWS.u.max(), 1)):
        inside, edge = result.curve("s(u)", [end - way * 1e-7, end]).estimate
        with pytest.warns(sb.FitWarning, match="outside the training range"):
            beyond = result.curve("s(u)", end + way * np.array([0.5, 30])).estimate
        assert_allclose((beyond - edge) / [0.5, 30], (edge - inside) / 1e-7, rtol=1e-4)


@both_models
def test_plain_curves_sum_to_zero_and_the_parts_add_up(fit):
    result = fit("y ~ x + s(u) + s(u, by=z) + s(dose)", ROWS)
    plain = [result.curve(f"s({name})", ROWS[name]).estimate for name in ("u", "dose")]
    assert_allclose(np.mean(plain, axis=1), 0, atol=1e-9)
    intercept, slope = result.coef().estimate
    parts = intercept + slope * ROWS.x + sum(plain) + ROWS.z * result.curve("s(u, by=z)", ROWS.u).estimate
    assert_allclose(result.predict(ROWS).estimate, parts)


@pytest.mark.parametrize(
    ("together", "apart"),
    [
        ("u + s(u)", ["s(u)"]),
        ("z + s(u, by=z)", ["s(u, by=z)"]),
        ("s(u) + s(u, by=g)", ["s(u, by=g)"]),
        ("s(u) + te(u, v)", ["s(u)", "te(u, v)"]),
        ("u * v + s(u) + s(v) + te(u, v)", ["s(u)", "s(v)", "te(u, v)"]),
    ],
)
def test_overlapping_terms_lose_nothing_and_are_identified(together, apart):
    design, others = columns(together), [columns(terms) for terms in apart]
    assert rank(design) == rank(*others) == rank(design, *others)
    free = design[:, ~designed(together)[1].penalties.any(axis=0)]
    assert rank(free) == free.shape[1]


@both_models
def test_a_line_beside_its_curve_changes_no_prediction(fit):
    alone, beside = (fit(formula, ROWS).predict(ROWS) for formula in ("y ~ s(u)", "y ~ u + s(u)"))
    assert_allclose(beside.estimate, alone.estimate, atol=0.5 * alone.sd.min())


# The columns of R's model.matrix under its default treatment contrasts.
@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("g", ["Intercept", "g[b]", "g[c]"]),
        ("0 + g + h", ["g[a]", "g[b]", "g[c]", "h[q]"]),
        ("g * h", ["Intercept", "g[b]", "g[c]", "h[q]", "g[b]:h[q]", "g[c]:h[q]"]),
        ("g + g:h", ["Intercept", "g[b]", "g[c]", "g[a]:h[q]", "g[b]:h[q]", "g[c]:h[q]"]),
        ("x:g", ["Intercept", "x:g[a]", "x:g[b]", "x:g[c]"]),
        ("x * g", ["Intercept", "x", "g[b]", "g[c]", "x:g[b]", "x:g[c]"]),
        ("0 + x + x:h", ["x", "x:h[q]"]),
    ],
)
def test_contrasts_are_r_s(terms, expected):
    rows = ROWS.assign(g=np.resize(list("cab"), len(ROWS)), h=np.where(ROWS.h, "p", "q"))
    parts = pd.get_dummies(rows[["g", "h"]], prefix_sep="[", dtype=float).add_suffix("]").assign(Intercept=1, x=rows.x)
    matrix = np.column_stack([parts[name.split(":")].prod(axis=1) for name in expected])
    table = sb.fit_mean(f"y ~ {terms}", rows).coef()
    assert table.term.tolist() == expected
    assert_allclose(table.estimate, np.linalg.lstsq(matrix, rows.y)[0], atol=1e-9)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_heavy_smoothing_on_skewed_knots_gives_the_least_squares_polynomial(order):
    rows = ROWS.assign(u=np.exp(1.5 * ROWS.x))
    result = sb.fit_mean(f"y ~ s(u, order={order})", rows, prior=sb.Prior(smoothing=(1e6, 1e-14)))
    assert_allclose(result.predict(rows).estimate, np.polyval(np.polyfit(rows.u, rows.y, order - 1), rows.u), atol=1e-3)


@both_models
def test_shifting_z_changes_no_prediction(fit):
    shifted = ROWS.assign(z=ROWS.z + 1000)
    first, second = (fit("y ~ s(u) + s(u, by=z)", rows).predict(rows) for rows in (ROWS, shifted))
    assert_allclose(second, first, atol=1e-5)


TERMS = [
    "x", "log(w)", "g", "h", "x:g", "factor(nurse)", "I(x^2)", "offset(w)", "s(u)", "s(u, by=z)", "s(v, by=g, k=6)",
    "s(dose, degree=5, k=9, order=3)", "te(u, v, k=4)", "s(when)", "s(hour(when), bs='cc', domain=(0, 24))",
    "(1 | clinic)",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(40))
def test_replay_gives_any_training_rows_their_own_design(seed):
    rng = np.random.default_rng(seed)
    spec, model = designed(" + ".join([rng.choice(["0", "1"]), *rng.choice(TERMS, rng.integers(2, 7), replace=False)]))
    picked = rng.integers(len(ROWS), size=rng.choice([1, 3, 50]))
    rows = ROWS.iloc[picked, rng.permutation(ROWS.shape[1])]
    rows = rows.assign(
        g=pd.Categorical(rows.g, rng.permutation(ROWS.g.unique())), when=rows.when.dt.tz_convert("Asia/Tokyo")
    )
    new = spec.layout.replay(spec.layout.select(rows))
    assert_allclose(spec.layout.rows(new.values, len(rows)).dense(), model.rows.dense()[picked], atol=1e-9)
    if model.groups:
        assert (new.values["clinic"] == model.groups.codes[picked]).all()
