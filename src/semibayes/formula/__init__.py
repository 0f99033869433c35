"""Text to terms. Nothing here sees data, and no text is ever run as Python."""

from semibayes.formula.expansion import parse
from semibayes.formula.terms import (
    ARITHMETIC,
    CALENDAR,
    Call,
    Expression,
    Formula,
    Linear,
    Local,
    RandomIntercept,
    Smooth,
    Variable,
    columns_of,
)

__all__ = [
    "ARITHMETIC",
    "CALENDAR",
    "Call",
    "Expression",
    "Formula",
    "Linear",
    "Local",
    "RandomIntercept",
    "Smooth",
    "Variable",
    "columns_of",
    "parse",
]
