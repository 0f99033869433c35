"""The response's laws that `fit_mean` knows besides the Gaussian, and their register."""

from semibayes.families.base import Family, Rows
from semibayes.families.binomial import Binomial
from semibayes.families.gamma import Gamma
from semibayes.families.negbin import NegativeBinomial
from semibayes.families.poisson import Poisson
from semibayes.families.tweedie import Tweedie

__all__ = ["FAMILIES", "Family", "Rows", "family_named"]

FAMILIES: list[type[Family]] = [Binomial, Poisson, NegativeBinomial, Gamma, Tweedie]


def family_named(name: str, **parameters: float) -> Family:
    return {kind.name: kind for kind in FAMILIES}[name](**parameters)
