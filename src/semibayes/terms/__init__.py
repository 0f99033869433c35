"""The kinds of term, one to a file, and the formula that lists them. Nothing here knows which model is fitted."""

from semibayes.terms.base import Block, Term
from semibayes.terms.curves import Curve, CurveBlock
from semibayes.terms.formula import KINDS, Formula, parse
from semibayes.terms.linear import LinearBlock
from semibayes.terms.local import LocalBlock
from semibayes.terms.random import RandomBlock
from semibayes.terms.smooth import SmoothBlock
from semibayes.terms.training import Values

__all__ = [
    "KINDS", "Block", "Curve", "CurveBlock", "Formula", "LinearBlock", "LocalBlock", "RandomBlock", "SmoothBlock",
    "Term", "Values", "parse",
]  # fmt: skip
