"""Simulated rows with every kind of column, and awkward names, for the tests of files, pictures and reports."""

from contextlib import suppress

import numpy as np
import pandas as pd

import semibayes as sb

BLOOD = ("A+", "a b", "北京")


def mixed_rows(count=400, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "x": rng.normal(size=count),
            "u": rng.uniform(size=count),
            "v": rng.uniform(size=count),
            "dose": rng.uniform(0, 10, count),
            "收入": rng.normal(2, 1, count),
            "blood type": rng.choice(BLOOD, count),
            "clinic": rng.choice([f"c{number}" for number in range(12)], count),
            "nurse": rng.integers(5, size=count),
            "when": pd.Timestamp("2023-01-01", tz="Europe/Paris")
            + pd.to_timedelta(rng.integers(500 * 1440, size=count), unit="min"),
            "w": rng.uniform(0.5, 2, count),
        }
    )
    clinics = 0.6 * np.sin(2.0 * rows["clinic"].str[1:].astype(int))
    curves = np.sin(5 * rows.u) + rows["收入"] * rows.v**2 + np.sqrt(rows.dose) + np.cos(rows.when.dt.hour * np.pi / 12)
    signal = rows.x + curves + clinics + (rows["blood type"] == "A+") * rows.u
    rows["y"] = 10 + signal + (0.3 + 0.5 * rows.u) * rng.normal(size=count)
    stop = rng.uniform(11, 24, count)
    return rows.assign(time=np.minimum(rows.y, stop), seen=(rows.y <= stop).astype(int))


def answers(fit, rows):
    """What a saved fit must go on saying."""
    tables = {"coef": fit.coef(), "predict": fit.predict(rows)}
    tables |= {curve.name: fit.curve(curve.name).iloc[::50] for curve in fit.spec.curves}
    return {name: table[["estimate", "sd", "lower", "upper"]].to_numpy().tolist() for name, table in tables.items()}


def further_answers(fit, rows):
    """The rest of what it says, as lists of numbers. A question that it refuses has no entry."""
    curve = fit.spec.curves[0].block.name
    questions = {
        "band": lambda: fit.band(rows),
        "centile": lambda: fit.centile(rows),
        "covariance": fit.covariance,
        "random effects": fit.random_effects,
        "tests": fit.curve_tests,
        "simultaneous": lambda: fit.curve(curve, simultaneous=True).iloc[::50],
        "difference": lambda: fit.difference(*fit.taus) if len(fit.taus or ()) == 2 else pd.DataFrame(),
        "draws": lambda: pd.DataFrame({name: values[-1, -1, -3:].ravel()[:3] for name, values in fit.draws().items()}),
    }
    found = {}
    for name, question in questions.items():
        with suppress(sb.InputError):
            found[name] = question().select_dtypes("number").to_numpy().ravel().tolist()
    return found
