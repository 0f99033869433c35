"""Bayesian semiparametric regression."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from semibayes.errors import FitWarning, InputError

if TYPE_CHECKING:
    from semibayes.api.fits import Fit as Fit
    from semibayes.api.fits import MeanFit as MeanFit
    from semibayes.api.fits import QuantileFit as QuantileFit
    from semibayes.api.fits import load as load
    from semibayes.api.mean import fit_mean as fit_mean
    from semibayes.api.quantile import fit_quantile as fit_quantile
    from semibayes.api.table import table as table
    from semibayes.comparison import compare as compare
    from semibayes.comparison.decomposition import decompose as decompose
    from semibayes.examples import example as example
    from semibayes.settings import Prior as Prior
    from semibayes.settings import Sampling as Sampling
    from semibayes.studies.groups import fit_groups as fit_groups
    from semibayes.studies.simulation import run_study as run_study
    from semibayes.tables import read_table as read_table

__version__ = "0.1.0"

# Names load on first use, so that `semibayes --help` imports no numerical library.
_HOMES = {
    "Fit": "api.fits",
    "MeanFit": "api.fits",
    "Prior": "settings",
    "QuantileFit": "api.fits",
    "Sampling": "settings",
    "compare": "comparison",
    "decompose": "comparison.decomposition",
    "example": "examples",
    "fit_groups": "studies.groups",
    "fit_mean": "api.mean",
    "fit_quantile": "api.quantile",
    "load": "api.fits",
    "read_table": "tables",
    "run_study": "studies.simulation",
    "table": "api.table",
}
__all__ = ["FitWarning", "InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'semibayes' has no attribute {name!r}")
    return getattr(import_module(f"semibayes.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
