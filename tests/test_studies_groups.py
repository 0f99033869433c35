"""One fit for each group, against the same fits made by hand."""

import zipfile
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

import semibayes as sb

groups = partial(sb.fit_groups, workers=1)
SLOPES = {"=north": 1.0, "../south": -2.0, "西": 0.5}


@pytest.fixture
def stores():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"store": rng.choice(list(SLOPES), 240), "x": rng.normal(size=240), "u": rng.random(240)})
    table["y"] = table["store"].map(SLOPES) * table["x"] + np.sin(4 * table["u"]) + 0.3 * rng.normal(size=240)
    return table.set_axis(rng.integers(50, size=240))  # an index with repeats


def mean(rows, seed):
    return sb.fit_mean("y ~ x + s(u)", rows)


def quantiles(rows, seed):
    return sb.fit_quantile("y ~ x + s(u)", rows, [0.3, 0.7], seed=seed)


def test_each_group_gets_the_fit_of_its_own_rows(stores):
    fits = groups(mean, stores, "store")
    slopes = fits.coef().query("term == 'x'").set_index("store")
    assert list(fits) == sorted(SLOPES)
    for name, slope in SLOPES.items():
        assert_frame_equal(fits[name].coef(), mean(stores[stores["store"] == name], 0).coef())
        assert abs(slopes["estimate"][name] - slope) < 4 * slopes["sd"][name]
    assert fits.curve("s(u)", at=[0.2, 0.8])["store"].tolist() == np.repeat(sorted(SLOPES), 2).tolist()
    assert_frame_equal(groups(mean, pl.from_pandas(stores), "store").coef(), fits.coef())


def test_predictions_keep_the_order_and_index_of_the_rows(stores):
    fits, new = groups(quantiles, stores, "store"), stores[:12].copy()
    expected = pd.concat([fits[new["store"].iloc[i]].predict(new[i : i + 1]) for i in range(12)])
    assert_frame_equal(fits.predict(new).drop(columns="store"), expected)
    assert fits.predict(new[:0]).columns.tolist() == fits.predict(new).columns.tolist()
    new.iloc[1, 0] = None
    assert fits.predict(new)["estimate"].isna().tolist() == [False] * 2 + [True] * 2 + [False] * 20
    with pytest.raises(sb.InputError, match="no fit for the group 'east'.*'=north'"):
        fits.predict(new.assign(store="east"))


def test_a_groups_draws_do_not_depend_on_the_other_groups(stores):
    def chains(rows, seed):
        return sb.fit_quantile("y ~ x + s(u)", rows, [0.3, 0.7], method="mcmc", seed=seed)

    whole, alone = (groups(chains, rows, "store") for rows in (stores, stores[stores["store"] == "西"]))
    assert_frame_equal(whole["西"].coef(), alone["西"].coef(), check_exact=True)
    assert not whole.coef().equals(groups(chains, stores, "store", seed=1).coef())


def test_several_columns_and_names_that_clash(stores):
    table = stores.assign(term=stores["u"] > 0.5, day=pd.Timestamp("2024-02-29"))
    fits = groups(lambda rows, seed: sb.fit_mean("y ~ x", rows), table, ["term", "day"])
    assert list(fits) == [(False, pd.Timestamp("2024-02-29")), (True, pd.Timestamp("2024-02-29"))]
    assert fits.coef().columns.tolist()[:3] == ["term_", "day", "term"]
    assert fits.predict(table)["estimate"].notna().all()


def test_a_failed_group_and_rows_without_a_group_are_reported(stores):
    stores.iloc[0, 0], stores.iloc[1:3, 0] = "tiny", None
    with pytest.warns(sb.FitWarning) as told:
        fits = groups(mean, stores, "store")
    assert "Left out 2 of 240 rows" in str(told[0].message)
    assert "1 of 4 fits failed" in str(told[1].message)
    assert fits.failures["store"].tolist() == ["tiny"]
    assert len(fits) == 3
    with pytest.raises(KeyError, match="failed"):
        fits["tiny"]
    with pytest.warns(sb.FitWarning, match="'tiny' failed"):
        assert fits.predict(stores[:4])["estimate"].isna().tolist() == [True, True, True, False]


def test_saved_fits_resume_and_other_data_are_refused(stores, tmp_path):
    log, folder = tmp_path / "log", tmp_path / "fits"

    def fit(rows, seed):
        with log.open("a") as file:
            file.write(".")
        return quantiles(rows, seed)

    first = groups(fit, stores, "store", output=folder)
    files = sorted(folder.glob("*.fit"))
    assert [zipfile.is_zipfile(file) for file in files] == [True] * 3
    files[0].write_bytes(b"damaged")
    again = groups(fit, stores, "store", output=folder)
    assert len(log.read_text()) == 4
    assert_frame_equal(again.coef(), first.coef(), check_exact=True)
    assert_frame_equal(again.predict(stores), first.predict(stores), check_exact=True)
    with pytest.raises(sb.InputError, match="differs from this one in its data"):
        groups(fit, stores.assign(y=stores["y"] + 1), "store", output=folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"by": "stor"}, "Did you mean 'store'"),
        ({"by": []}, "at least one column"),
        ({"fit": "y ~ x"}, "must be a function"),
        ({"data": {"store": [None]}}, "no groups"),
    ],
)
def test_bad_arguments(stores, change, cause):
    with pytest.raises(sb.InputError, match=cause):
        groups(**{"fit": mean, "data": stores, "by": "store"} | change)
