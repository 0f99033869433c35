"""Write the current format's fixtures: `PYTHONPATH=tests python tests/data/saved/write.py`, from the project's root.

Run this once for each new format version. It refuses to replace a folder, as a released version never changes.
"""

import json
import warnings
from pathlib import Path

from kinds import answers, further_answers, mixed_rows

import semibayes as sb
from semibayes.storage import FORMAT_VERSION

SHARED = (
    "x + `blood type`:x + offset(dose / 10) + s(u, k=5) + s(u, by=收入, k=5) + s(when, k=4) "
    '+ s(hour(when), bs="cc", domain=(0, 24), k=5) + (1 | clinic) + (1 | nurse)'
)


def fits(rows):
    brief = sb.Sampling(chains=2, draws=20, warmup=50)
    return {
        "quantile": sb.fit_quantile(
            f'log(y) ~ {SHARED} + s(dose, monotone="increasing", k=5)', rows, [0.25, 0.75], sampling=brief, seed=1
        ),
        "ald": sb.fit_quantile(
            "y ~ s(u, k=5) + (1 | nurse)", rows, [0.2, 0.6], posterior="ald", sampling=brief, seed=1
        ),
        "composite": sb.fit_quantile("y ~ x + s(u, k=5)", rows, [0.2, 0.6], posterior="composite", method="fast"),
        "fast": sb.fit_quantile("y ~ x + s(u, k=5)", rows, [0.1, 0.8], method="fast", cluster="clinic"),
        "censored": sb.fit_quantile("Surv(time, seen) ~ x + te(u, v, k=4)", rows, 0.3, method="fast", weights="w"),
        "binomial": sb.fit_mean(
            "high ~ x + s(u, k=5) + (1 | clinic)", rows.assign(high=rows.y > 13), family="binomial"
        ),
        "tweedie": sb.fit_mean("y ~ x + s(u, k=5)", rows, family="tweedie", weights="w"),
        "mean": sb.fit_mean(
            f"y ~ {SHARED} + s(v, by=`blood type`, k=4) + local(dose, bandwidth=8)",
            rows,
            prior=sb.Prior(mean={"x": 1}, sd={"x": 0.5}),
            restrict="x = 1",
        ),
    }


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"v{FORMAT_VERSION}")
    folder.mkdir()
    training = mixed_rows(300)
    warnings.simplefilter("ignore", sb.FitWarning)  # the chains are short, to keep the files small
    new = training.head(4).assign(clinic=["c1", "c2", "c3", "unseen"], high=lambda rows: rows.y > 13)
    new.to_parquet(folder / "rows.parquet")
    for name, fit in fits(training).items():
        fit.save(folder / f"{name}.fit")
        (folder / f"{name}.json").write_text(json.dumps(answers(fit, new)) + "\n", "utf-8")
        further = further_answers(fit, new) | {"summary": repr(fit.summary())}
        (folder / f"{name}-further.json").write_text(json.dumps(further) + "\n", "utf-8")
