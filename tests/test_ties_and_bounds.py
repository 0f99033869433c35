"""Heaped responses, point masses at a bound, and limits of detection."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import semibayes as sb


def slope(fit, term="x"):
    return fit.coef().set_index("term").loc[term]


@pytest.fixture(scope="module")
def rounded():
    rng = np.random.default_rng(31)
    x = rng.random(3000)
    return pd.DataFrame({"x": x, "y": np.round(5 + 0.8 * x + rng.normal(size=3000))})


@pytest.mark.parametrize(
    "spoil",
    [lambda y: y, lambda y: (y + 0.1 * y.index) - 0.1 * y.index, lambda y: y.where(y.index >= 3, y + 0.013)],
    ids=["clean", "rounding dust", "a few strays"],
)
def test_a_heap_stands_for_its_interval(rounded, spoil):
    found = slope(sb.fit_quantile("y ~ x", rounded.assign(y=spoil(rounded.y))))
    assert abs(found.estimate - 0.8) < 3 * found.sd
    assert found.sd == pytest.approx(1.04 / np.sqrt(3000 / 12), rel=0.3)  # least squares' own


def test_heaps_do_not_depend_on_the_order_of_the_rows(rounded):
    first, second = (sb.fit_quantile("y ~ x", rows, [0.2, 0.5]).coef() for rows in (rounded, rounded.sort_values("y")))
    assert_allclose(first[["estimate", "sd"]], second[["estimate", "sd"]], rtol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_no_quantile_lies_beyond_a_point_mass(sign):
    rng = np.random.default_rng(32)
    x = rng.uniform(-2, 2, 1500)
    fit = sb.fit_quantile("y ~ s(x)", {"x": x, "y": sign * np.maximum(x + rng.normal(size=1500), 0)}, [0.25, 0.5, 0.75])
    table = fit.predict({"x": np.linspace(-1.9, 1.9, 39)})
    assert (sign * table[["estimate", "lower", "upper"]] >= 0).all(axis=None)
    median = fit.predict({"x": [-1.5, 1.5]}, tau=0.5).estimate
    assert median[0] == 0 and sign * median[1] == pytest.approx(1.5, abs=0.25)
    assert "point mass" in str(fit.summary()).lower()


def test_a_mass_in_one_group_leaves_another_s_interval_right():
    truth, held = stats.expon.ppf((0.3 - 0.1) / 0.9), []
    for seed in range(80):
        rng = np.random.default_rng([33, seed])
        g = rng.integers(2, size=600)
        y = rng.exponential(size=600) * (rng.random(600) > np.where(g, 0.1, 0.5))
        row = sb.fit_quantile("y ~ g", {"g": g, "y": y}, 0.3).predict({"g": [1]}).iloc[0]
        held.append((row.estimate - truth) / row.sd)
    assert np.sqrt(np.mean(np.square(held))) == pytest.approx(1, abs=3 / np.sqrt(2 * 80))


def test_far_codes_count_as_one_row_each():
    rng = np.random.default_rng(34)
    x = rng.random(2000)
    y = np.where(rng.random(2000) < 0.1, 99_999_999, 2 * x + rng.normal(size=2000))
    fit = sb.fit_quantile("y ~ x", {"x": x, "y": y}, 0.45)  # the other rows' median
    assert fit.coef().estimate.tolist() == pytest.approx([0, 2], abs=0.3)
    assert slope(fit).sd == pytest.approx(1.25 / np.sqrt(1800 / 12), rel=0.35)


@pytest.fixture(scope="module")
def assays():
    """About a third lie under one of two limits of detection."""
    rng = np.random.default_rng(35)
    x, limit = rng.random(2000), rng.choice([0.0, 1.0], 2000)
    y = 2 * x + (0.5 + x) * rng.normal(size=2000)
    return pd.DataFrame({"x": x, "y": np.maximum(y, limit), "seen": y > limit})


def test_left_censored_quantiles_are_recovered(assays):
    table = sb.fit_quantile('Surv(y, seen, type="left") ~ x', assays, [0.6, 0.9]).coef()
    scores = stats.norm.ppf(table.tau)
    truth = np.where(table.term == "x", 2 + scores, 0.5 * scores)
    assert (np.abs(table.estimate - truth) < 3 * table.sd).all() and table.sd.max() < 0.2


def test_left_censoring_is_right_censoring_of_minus_the_response(assays, tmp_path):
    prior = sb.Prior(mean=1.0, sd=0.3)
    sb.fit_quantile('Surv(y, seen, type="left") ~ x', assays, 0.8, prior=prior).save(tmp_path / "left.fit")
    left = sb.load(tmp_path / "left.fit").coef()
    right = sb.fit_quantile("Surv(-y, seen) ~ x", assays, 0.2, prior=sb.Prior(mean=-1.0, sd=0.3)).coef()
    assert_allclose(left[["estimate", "lower"]], -right[["estimate", "upper"]], rtol=1e-6)


def test_a_quantile_under_the_limits_is_refused(assays):
    with pytest.raises(sb.InputError, match=r"tau=0.01 cannot be estimated"):
        sb.fit_quantile('Surv(y, seen, type="left") ~ x', assays, 0.01)


def test_a_cell_with_a_limit_leads_to_censoring(tmp_path):
    lines = [f"{index},{'<2.0' if index % 9 == 0 else 2 + index / 7}" for index in range(60)]
    (tmp_path / "lab.csv").write_text("\n".join(["x,y", *lines]))
    with pytest.raises(sb.InputError, match=r'<2\.0.*Surv\(y, seen, type="left"\)'):
        sb.fit_quantile("y ~ x", sb.read_table(tmp_path / "lab.csv"))
