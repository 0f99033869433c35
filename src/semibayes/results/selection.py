"""What `select=True` found."""

import pandas as pd

from semibayes.errors import InputError
from semibayes.inference.selection import STATES
from semibayes.results.state import FitState


def selection(fit: FitState) -> pd.DataFrame:
    if fit.selection is None:
        raise InputError("The fit selected no terms. Fit it with select=True.")
    return pd.DataFrame({"term": fit.selection.names} | dict(zip(STATES, fit.selection.probabilities.T, strict=True)))
