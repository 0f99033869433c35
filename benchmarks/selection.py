"""`select=True` among 30 varying coefficients, five of them real, in 1,000 rows."""

import argparse

import numpy as np
import pandas as pd
from common import heading, row

import semibayes as sb

REAL = (
    ("varying", lambda u: np.sin(2 * np.pi * u)),
    ("varying", lambda u: 4 * u * (1 - u)),
    ("varying", lambda u: 2 * u - 1),
    ("constant", np.ones_like),
    ("constant", lambda u: np.full_like(u, -0.5)),
)


def simulate(rng, rows, candidates):
    """The candidates are correlated by 0.3, and the errors are t(5)."""
    z = np.sqrt(0.7) * rng.normal(size=(rows, candidates)) + np.sqrt(0.3) * rng.normal(size=(rows, 1))
    data = pd.DataFrame(z, columns=[f"z{index}" for index in range(candidates)]).assign(u=rng.uniform(size=rows))
    truth = sum(curve(data.u) * data[f"z{index}"] for index, (_, curve) in enumerate(REAL))
    return data.assign(truth=truth, y=truth + rng.standard_t(5, rows))


def study(fit, sets, seed, rows=1000, candidates=30):
    """For each data set: the share of terms sorted rightly, and on new rows the coverage and both fits' errors."""
    formula, found = "y ~ " + " + ".join(f"s(u, by=z{index})" for index in range(candidates)), []
    states = [state for state, _ in REAL] + ["absent"] * (candidates - len(REAL))
    for index in range(sets):
        rng = np.random.default_rng([seed, index])
        data = simulate(rng, rows, candidates)
        new = simulate(rng, 1000, candidates).query("@data.u.min() < u < @data.u.max()")
        chosen = fit(formula, data, select=True)
        selected, plain = chosen.predict(new), fit(formula, data).predict(new)
        found.append(
            {
                "sorted": np.mean(chosen.selection().set_index("term").idxmax(axis=1) == states),
                "covered": np.mean((selected.lower < new.truth) & (new.truth < selected.upper)),
                "selected": np.mean((selected.estimate - new.truth) ** 2),
                "plain": np.mean((plain.estimate - new.truth) ** 2),
            }
        )
    return pd.DataFrame(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=10)
    heading("Model", "Terms sorted rightly", "Coverage", "RMSE over that without selection")
    for name, fit in (("mean", sb.fit_mean), ("median", sb.fit_quantile)):
        means = study(fit, parser.parse_args().sets, seed=16).mean()
        row(name, f"{means['sorted']:.3f}", f"{means.covered:.3f}", f"{np.sqrt(means.selected / means.plain):.2f}")


if __name__ == "__main__":
    main()
