"""Smaller runs of benchmarks/quantile_coverage.py."""

import numpy as np
import pytest
import quantile_coverage as study

VARIANTS = ["groups of 10, far apart", "groups of 10, skewed", "groups of 3, skewed", "clusters, curve between them"]
SCENARIOS = study.SCENARIOS | {name: study.VARIANTS[name] for name in VARIANTS}
SETS = 60
ERROR = np.sqrt(0.95 * 0.05 / SETS)
SHORT = {
    "tail, 2000 rows, size 2": pytest.mark.xfail(strict=True, reason="the pooled hump is covered 0.85"),
    "clusters, curve between them": pytest.mark.xfail(
        strict=True, reason="v's slope at 0.9 is drawn towards the median's: it covers 0.91, and 0.80 in these sets"
    ),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=SHORT.get(name, ())) for name in SCENARIOS])
def test_the_truth_is_recovered_and_covered(name):
    scenario = SCENARIOS[name]
    table = study.study(scenario, SETS, seed=7).unstack()
    shares, slopes, curves = table.share, list(scenario.slopes), list(scenario.curves)
    assert shares[slopes].min(axis=None) > 0.95 - 4 * ERROR  # the least of about seventy, over all scenarios
    assert shares[slopes].mean(axis=None) > 0.95 - 3 * ERROR / np.sqrt(len(slopes))
    # A curve's share is a mean over points, worth about four independent ones. The promise is 0.92.
    assert shares.filter([*curves, "quantile"]).min(axis=None) > 0.92 - 2 * ERROR / 2
    assert shares.filter([*slopes, *curves, "quantile"]).mean(axis=None) < 0.99  # wide intervals are wrong too
    assert table.error[curves].max(axis=None) < 0.5  # a flat line's error is 0.7
    assert table.error.x1.max() < 0.2
    if scenario.effects:
        assert np.abs(shares["new rows below"] - np.array(scenario.taus)).max() < 0.025
    if scenario.censoring:
        assert shares.censored.between(0.28, 0.32).all()
    if scenario.differences:
        assert shares["v differs"].item() > 0.9 and shares["x1 differs"].item() < 0.05 + 3 * ERROR
    if "found at peak" in shares:
        assert shares["found at peak"][0.9] > 0.9 and shares["found at peak"][0.5] < 0.05 + 3 * ERROR


def test_a_curve_between_clusters_is_covered_and_does_not_chase_them():
    table = study.study(SCENARIOS["clusters, curve between them"], SETS, seed=7).unstack()
    assert table.share["s(site)"].between(0.92 - 2 * ERROR / 2, 0.995).all()
    assert table.error["s(site)"].max() < 0.32  # smoothing that ignores the clusters gives 0.4
