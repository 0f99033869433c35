import numpy as np
import pytest

from semibayes import InputError
from semibayes.formula.restrictions import parse_restrictions

NAMES = ["x1", "x10", "x1:x10", "blood[A+]", "log(x + 1)", "birth weight", "收入", "2020"]


def equations(text):
    parsed = parse_restrictions(text, NAMES)
    return [
        ({NAMES[index]: row[index] for index in np.flatnonzero(row)}, value)
        for row, value in zip(parsed.rows, parsed.values, strict=True)
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x1 + x10 = 3", [({"x1": 1, "x10": 1}, 3)]),
        ("2*x1 - x10/4 + 1 == -1e-1 + x1", [({"x1": 1, "x10": -0.25}, -1.1)]),
        ("-2x1 + -3 x10 = 1/2", [({"x1": -2, "x10": -3}, 0.5)]),
        ("x1 = x10 = 0", [({"x1": 1, "x10": -1}, 0), ({"x10": 1}, 0)]),
        (["x1:x10 = 1; 收入 = 2", "x1 = 3"], [({"x1:x10": 1}, 1), ({"收入": 1}, 2), ({"x1": 1}, 3)]),
        ("blood[A+] + log(x+1) = `birth weight`", [({"blood[A+]": 1, "log(x + 1)": 1, "birth weight": -1}, 0)]),
        ("2 * (x1 - (x10 + 1)) = 0", [({"x1": 2, "x10": -2}, 2)]),
        ("`2020` = 2020", [({"2020": 1}, 2020)]),
    ],
)
def test_equations(text, expected):
    assert equations(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x1 + x10", "equals sign"),
        ("x1 =", "not a linear equation"),
        ("", "not a linear equation"),
        ("x1 * x10 = 1", "not a linear equation"),
        ("1 / x1 = 1", "not a linear equation"),
        ("x1 / 0 = 1", "divides by zero"),
        ("x1 = 1e999", "not finite"),
        ("x1 >= 0", "must be an equality"),
        ("(x1 + 1) * (x10 - 1) = 0", "not a linear equation"),
        ("x1 - x1 = 0", "restricts no coefficient"),
        ("x1 = 1, 2*x1 = 3", "repeat or contradict"),
        ("Intercept = 0", "intercept cannot be restricted"),
        ("x100 = 0", "Did you mean 'x10'"),
        ("__import__('os') = 0", "not a linear coefficient"),
        (3, "must be an equation"),
    ],
)
def test_bad_restrictions(text, message):
    with pytest.raises(InputError, match=message):
        parse_restrictions(text, NAMES)
