import numpy as np
import pandas as pd
import pytest
from known import simulated

import semibayes as sb

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the training range")


def test_leaving_out_each_row_gives_the_closed_form_of_least_squares():
    d, losses = simulated(30), []
    for columns in (["x"], ["z"]):
        design = np.column_stack([np.ones(30), d[columns]])
        hat = design @ np.linalg.pinv(design)
        losses.append(((d.y - hat @ d.y) / (1 - hat.diagonal())) ** 2)
    result = sb.compare(["y ~ z", "y ~ x"], d, folds=30)
    assert result.best == "y ~ x"
    np.testing.assert_allclose(result.table[["loss", "se"]], [[loss.mean(), loss.sem()] for loss in losses])
    gap = losses[1] - losses[0]
    np.testing.assert_allclose(result.table[["difference", "difference_se"]], [[0, 0], [gap.mean(), gap.sem()]])


def test_pinball_loss_is_that_of_refits_with_weights_and_whole_clusters():
    d = simulated(400).assign(w=lambda d: d.v + 0.1, y=lambda d: d.y + d.effect)
    shared = {"tau": [0.9, 0.2], "weights": "w", "cluster": "unit"}
    result = sb.compare({"line": "y ~ x"}, d, folds=3, **shared)
    assert (result.folds.groupby(d.unit).nunique() == 1).all()
    loss = pd.Series(0.0, d.index)
    for _, held in d.groupby(result.folds):
        fit = sb.fit_quantile("y ~ x", d.drop(held.index), method="fast", **shared)
        residuals = held.y - fit.predict(held).query("tau == 0.9").estimate
        loss[held.index] = np.maximum(0.9 * residuals, -0.1 * residuals)
    mean = np.average(loss, weights=d.w)
    sums = (d.w * (loss - mean)).groupby(d.unit).sum() / d.w.sum()
    np.testing.assert_allclose(result.by_tau.query("tau == 0.9")[["loss", "se"]], [[mean, sums.std() * np.sqrt(40)]])
    assert result.table.loss[0] == pytest.approx(result.by_tau.loss.mean())


@pytest.mark.parametrize("tau", [None, 0.5])
def test_the_true_model_wins(tau):
    result = sb.compare({"line": "y ~ x + u", "curve": "y ~ x + s(u)"}, simulated(800), tau)
    assert result.best == "curve" and "more than chance" in repr(result)
    assert result.table.loss[0] == pytest.approx(1 if tau is None else 0.399, abs=3 * result.table.se[0] + 0.01)


def test_forward_folds_never_see_their_own_time_or_a_later_one():
    days = pd.date_range("2022-01-01", periods=40).repeat(3)
    d = pd.DataFrame({"day": days, "y": np.arange(120.0) // 3}).sample(frac=1, random_state=0)
    result = sb.compare(["y ~ 1"], d, time="day", folds=3)
    np.testing.assert_array_equal(result.folds, d.y // 10)
    expected = np.mean([(day - (day // 10 * 10 - 1) / 2) ** 2 for day in range(10, 40)])
    assert result.table.loss[0] == pytest.approx(expected)


def test_forward_folds_keep_clusters_whole_or_say_why_not():
    d = simulated(400).assign(t=lambda d: d.unit + 5 * d.v)
    folds = sb.compare(["y ~ x"], d, time="t", cluster="unit", folds=3).folds
    assert (folds.groupby(d.unit).nunique() == 1).all() and set(folds) == {0, 1, 2, 3}
    with pytest.raises(sb.InputError, match="leave out cluster"):
        sb.compare(["y ~ x"], d.assign(t=d.groupby("unit").cumcount()), time="t", cluster="unit")


def test_models_with_different_missing_rows_use_the_common_ones():
    d = simulated(200)
    d.loc[:19, "x"], d.loc[10:39, "z"] = np.nan, np.nan
    result = sb.compare(["y ~ x", "y ~ z"], d)
    pd.testing.assert_frame_equal(result.table, sb.compare(["y ~ x", "y ~ z"], d.dropna()).table)
    assert "160 scored, 40 left out" in repr(result)


def test_a_rare_level_is_left_out_of_every_loss_and_an_unseen_group_is_not():
    d = simulated(400)
    d.loc[0, ["g", "y"]] = "rare", 50.0
    with pytest.warns(sb.FitWarning, match="1 of the 400 held-out rows"):
        assert sb.compare(["y ~ x", "y ~ x + g"], d).table.loss.max() < 3
    assert "400 scored" in repr(sb.compare(["y ~ x + (1 | unit)"], d, cluster="unit"))
    with pytest.raises(sb.InputError, match="random intercept"):
        sb.compare(["y ~ x + C(unit)"], d, cluster="unit")


def test_quantiles_of_a_log_compete_on_the_original_scale():
    d = simulated(500).assign(y=lambda d: np.exp(d.x + d.e / 3))
    both = sb.compare(["y ~ x", "log(y) ~ x"], d, 0.5).table.set_index("model").loss
    assert both["y ~ x"] == pytest.approx(sb.compare(["y ~ x"], d, 0.5).table.loss[0])
    assert both["log(y) ~ x"] == pytest.approx((d.y - np.exp(d.x)).abs().mean() / 2, rel=0.05)


def test_each_model_takes_its_own_settings():
    models = {"free": "y ~ x", "held": {"formula": "y ~ x", "restrict": "x = 0"}, "none": "y ~ 1"}
    with pytest.warns(sb.FitWarning, match="'held': The data contradict"):
        loss = sb.compare(models, simulated(200)).table.set_index("model").loss
    assert loss["free"] < loss["held"] == pytest.approx(loss["none"])


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ("y ~ x", {}, "list of formulas"),
        ([], {}, "empty"),
        (["y ~ x", "y ~ x"], {}, "twice"),
        ([3], {}, "must be a formula"),
        (["y ~ x", "z ~ x"], {}, "same response"),
        (["u ~ x", "log(u) ~ x"], {}, "tau=0.5"),
        (["Surv(y, u) ~ x"], {"tau": 0.5}, "censored"),
        (["y ~ x"], {"tau": 50}, "strictly between"),
        (["y ~ x"], {"posterior": "ald"}, "Give tau"),
        ([{"formula": "y ~ x", "weights": "u"}], {}, "same for every model"),
        (["y ~ x"], {"folds": 1}, "folds"),
        (["y ~ x"], {"cluster": "g"}, "at least 5 clusters"),
        (["y ~ x"], {"time": "g"}, "needs numbers"),
        (["y ~ x + I(2 * x)"], {}, "cannot be fitted.*dependent"),
    ],
)
def test_bad_comparisons_name_the_cause(models, options, message):
    with pytest.raises(sb.InputError, match=message):
        sb.compare(models, simulated(60), **options)


def test_the_held_out_predictions_are_those_of_each_folds_own_fit():
    d = simulated(300).set_axis(np.arange(300)[::-1]).assign(t=np.arange(300))[["y", "x", "u", "t"]]
    result = sb.compare({"all": "y ~ .", "one": "y ~ x"}, d, [0.2, 0.8], folds=2, time="t", loss="crps")
    fit, last = sb.fit_quantile("y ~ x + u", d[:200], [0.2, 0.8]), d[200:]
    found = result.predictions.query("model == 'all' and fold == 2")
    pd.testing.assert_frame_equal(found[["tau", "estimate", "sd", "lower", "upper"]], fit.predict(last))
    np.testing.assert_array_equal(found.observed[::2], last.y)
    assert found.crps.mean() == pytest.approx(fit.score(last).estimate.iloc[-1])
    np.testing.assert_allclose(result.table.loss, result.predictions.groupby("model").crps.mean()[["all", "one"]])


def test_crps_sees_a_spread_that_the_mean_does_not_and_compares_transformed_means():
    d = simulated(1500).assign(y=lambda d: np.exp(2 * d.x.clip(-1, 1)) * d.e, positive=lambda d: np.exp(d.x + d.e / 3))
    result = sb.compare(["y ~ 1", "y ~ x"], d, loss="crps")
    assert result.best == "y ~ x" and "more than chance" in result.notes[0]
    assert sb.compare(["positive ~ x", "log(positive) ~ x"], d, loss="crps").best == "log(positive) ~ x"
    with pytest.raises(sb.InputError, match="give tau"):
        sb.compare(["y ~ x"], d, loss="pinball")
