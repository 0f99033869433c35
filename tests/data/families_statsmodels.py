"""Writes families_statsmodels.json. It needs statsmodels, which the tests do not."""

import json
from pathlib import Path

import pandas as pd
import statsmodels.api as sm

HERE = Path(__file__).parent
cards, herds = pd.read_csv(HERE / "cards.csv").query("age >= 18"), pd.read_csv(HERE / "herds.csv")
X = sm.add_constant(cards[["age", "dependents", "months"]])


def record(model, **extra):
    plain, robust = model.fit(tol=1e-13), model.fit(method="newton", start_params=model.fit().params, cov_type="HC0")
    found = {"coef": plain.params, "sds": plain.bse, "robust_sds": robust.bse}
    return {name: values.tolist() for name, values in found.items()} | {"scale": plain.scale} | extra


if __name__ == "__main__":
    alpha = sm.NegativeBinomial(cards.reports, X).fit(method="newton", disp=0, start_params=[-1, 0, 0, 0, 4.0]).params
    laws, log = sm.families, sm.families.links.Log()
    periods = sm.add_constant(pd.get_dummies(herds.period, drop_first=True, dtype=float))
    out = {
        "origin": f"statsmodels {sm.__version__}",
        "binomial": record(sm.GLM(1.0 * (cards.owner == "yes"), X, laws.Binomial())),
        "poisson": record(sm.GLM(cards.reports, X, laws.Poisson())),
        "negbin": record(sm.GLM(cards.reports, X, laws.NegativeBinomial(alpha=alpha["alpha"])), scale=alpha["alpha"]),
        "gamma": record(sm.GLM(cards.income, X, laws.Gamma(log))),
        "tweedie": record(sm.GLM(cards.expenditure, X, laws.Tweedie(log, var_power=1.55))),
        "trials": record(
            sm.GLM(herds.assign(well=herds["size"] - herds.incidence)[["incidence", "well"]], periods, laws.Binomial())
        ),
    }
    (HERE / "families_statsmodels.json").write_text(json.dumps(out) + "\n", "utf-8")
