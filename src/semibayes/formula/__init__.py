"""Text to variables and terms. Nothing here sees data, and no text is ever run as Python."""

from semibayes.formula.expressions import ARITHMETIC, CALENDAR, Call, Expression, Variable, columns_of

__all__ = ["ARITHMETIC", "CALENDAR", "Call", "Expression", "Variable", "columns_of"]
