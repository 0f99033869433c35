"""Models of many shapes: how time and memory grow with the rows, and the time against qgam where it has the model."""

import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
from common import FORMULA, duration, heading, median_seconds, paper_data, r_seconds, row

import semibayes as sb

SIZES = (10_000, 100_000)
TEN_CURVES = "y ~ " + " + ".join(f"s(c{j})" for j in range(10))
HUNDRED_COLUMNS = "y ~ s(u) + " + " + ".join(f"c{j}" for j in range(100))
#: Our formula, our other arguments, and qgam's formula. qgam's dense random effects would take hours at 5,000 groups.
SHAPES = {
    "The paper's model": (FORMULA, {}, FORMULA),
    "10 curves": (TEN_CURVES, {}, TEN_CURVES),
    "100 linear columns": (HUNDRED_COLUMNS, {}, HUNDRED_COLUMNS),
    "A factor `by`, 20 levels": ("y ~ s(u, by=level)", {}, "y ~ level + s(u, by=level)"),
    "A surface": ("y ~ x1 + te(u, c0)", {}, "y ~ x1 + te(u, c0)"),
    "τ = 0.01": (FORMULA, {"tau": 0.01}, FORMULA),
    "A heaped response": (FORMULA.replace("y", "heaped", 1), {}, FORMULA.replace("y", "heaped", 1)),
    "A cyclic curve": ('y ~ x1 + s(u, bs="cc", domain=(0, 1))', {}, 'y ~ x1 + s(u, bs="cc")'),
    "5,000 groups": (f"{FORMULA} + (1 | group)", {}, None),
    "5,000 clusters": (FORMULA, {"cluster": "group"}, None),
    "A monotone curve": ('y ~ x2 + s(x1, monotone="increasing")', {}, None),
    "Censoring": (FORMULA.replace("y", "Surv(time, event)", 1), {}, None),
    "Composite of 5": (FORMULA, {"posterior": "composite", "tau": [0.1, 0.3, 0.5, 0.7, 0.9]}, None),
    "19 quantiles": (FORMULA, {"tau": np.arange(1, 20) / 20}, None),
}


def wide_data(rows):
    rng, data = np.random.default_rng(12), paper_data(rows)
    columns = {f"c{j}": rng.random(rows) for j in range(100)}
    level, group = rng.integers(20, size=rows), np.arange(rows) % 5000
    y = data.y + sum(np.sin((j + 1) * columns[f"c{j}"]) for j in range(10)) + np.sin(level * data.u / 3)
    y += rng.normal(0, 0.5, 5000)[group]
    limit = y.mean() + 3 + 3 * rng.standard_normal(rows)
    labels = np.array([f"L{code}" for code in range(20)])[level]
    extra = {
        "y": y,
        "heaped": y.round(),
        "level": labels,
        "group": group,
        "time": np.minimum(y, limit),
        "event": y <= limit,
    }
    return type(data)({**data, **columns, **extra})


def measure(formula, data, options):
    """Seconds on one core, and the peak memory allocated."""

    def fit(seed):
        sb.fit_quantile(formula, data, **options, seed=seed, method="fast", sampling=sb.Sampling(threads=1))

    tracemalloc.start()
    fit(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return median_seconds(fit, 3), peak


def main():
    warnings.simplefilter("ignore")
    small, large = map(wide_data, SIZES)
    heading(
        "Model",
        *(f"{rows:,} rows" for rows in SIZES),
        "Time grows",
        "Memory grows",
        f"qgam, {SIZES[0]:,} rows",
        "Ratio",
    )
    with tempfile.TemporaryDirectory() as folder:
        small.to_csv(path := Path(folder) / "data.csv", index=False)
        for name, (formula, options, theirs) in SHAPES.items():
            sb.fit_quantile(formula, small, **options, method="fast")  # loads the kernels, which is not to be measured
            (seconds, memory), (more_seconds, more_memory) = (
                measure(formula, data, options) for data in (small, large)
            )
            against = ["", ""]
            if theirs is not None:
                peer = r_seconds(
                    "qgam", f"qgam({theirs}, data = d, qu = {options.get('tau', 0.5)}, discrete = TRUE)", path, 1
                )
                against = [duration(peer), f"{peer / seconds:.1f}x"]
            growth = [f"{more_seconds / seconds:.1f}x", f"{more_memory / memory:.1f}x"]
            row(name, duration(seconds), duration(more_seconds), *growth, *against)


if __name__ == "__main__":
    main()
