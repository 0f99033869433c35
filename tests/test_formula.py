"""The formula parser: R's rules for terms, the settings, the refusals, and properties over random formulas."""

import itertools
import math
import random

import pytest

import semibayes as sb
from semibayes import InputError
from semibayes.design.sample import read_formula
from semibayes.formula import Call, Variable
from semibayes.terms import parse
from semibayes.terms.linear import Linear
from semibayes.terms.local import Local
from semibayes.terms.random import Random
from semibayes.terms.smooth import Smooth


def column(name):
    return Variable(name, name)


def linear_names(right):
    return [term.name for term in parse(f"y ~ {right}").of(Linear)]


def evaluate(expression, values):
    if not isinstance(expression, Call):
        return values.get(expression, expression)
    a, b = [*(evaluate(argument, values) for argument in expression.arguments), 1.0][:2]
    return {"+": lambda: a + b, "-": lambda: a - b, "*": lambda: a * b, "/": lambda: a / b, "^": lambda: a**b}.get(
        expression.function, lambda: -a
    )()


# The expected terms are those of R's attr(terms(formula), "term.labels").
@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("a * b", "a b a:b"),
        ("a:b + c", "c a:b"),
        ("(a + b) * c", "a b c a:c b:c"),
        ("a * b * c - a:b:c", "a b c a:b a:c b:c"),
        ("a * b - b:a", "a b"),
        ("a * b + a * c", "a b c a:b a:c"),
        ("(a + b + c)^2", "a b c a:b a:c b:c"),
        ("a + b:c * d", "a d b:c b:c:d"),
        ("a + a + a:a", "a"),
        ("a + b - a", "b"),
        ("1", ""),
    ],
)
def test_terms_expand_as_in_r(right, expected):
    assert linear_names(right) == expected.split()


@pytest.mark.parametrize(
    ("right", "intercept"),
    [("x", True), ("1 + x", True), ("0 + x", False), ("x - 1", False), ("-1 + x", False), ("(x + 0)", False)],
)
def test_intercept(right, intercept):
    assert parse(f"y ~ {right}").intercept is intercept


def test_names_are_tidied_text_without_settings():
    formula = parse("log( wage )~Solar.R+`birth weight`+收入+आय+I(x**2+1)+C(g)+s(u,k=9,by=z1)+te(x,z,k=5)+(1|g)+s")
    assert formula.response == Variable("log(wage)", Call("log", ("wage",)))
    assert [t.name for t in formula.of(Linear)] == ["Solar.R", "birth weight", "收入", "आय", "I(x^2 + 1)", "C(g)", "s"]
    assert formula.of(Linear)[5].variables == (Variable("C(g)", "g", as_factor=True),)
    assert [term.name for term in formula.of(Smooth)] == ["s(u, by=z1)", "te(x, z)"]
    assert [(t.name, t.variables) for t in formula.of(Random)] == [("(1 | g)", (Variable("g", "g", as_factor=True),))]


@pytest.mark.parametrize("settings", ["domain=(0, 1), fx=True", "domain = c(0,1), fx = TRUE", "domain=[0, 1.], fx=T"])
def test_curve_settings_in_either_spelling(settings):
    (curve,) = parse(f"y ~ s(u, by=z, k=18, degree=2, order=1, {settings})").of(Smooth)
    assert curve == Smooth("s(u, by=z)", (column("u"),), column("z"), (18,), 2, 1, (0.0, 1.0), unpenalised=True)


def test_other_terms():
    formula = parse(
        "Surv(log(t), event=died) ~ s(hour(at), bs='cc', domain=(-pi, 2 * pi)) + s(age, monotone=\"decreasing\", k=3)"
        " + te(a, b, k=4) + te(a, c, k=c(5, 6), by=g) + local(z, bandwidth=0.2) + offset(log(n))"
    )
    cyclic, monotone, square, oblong = formula.of(Smooth)
    assert (formula.response.label, formula.event) == ("log(t)", column("died"))
    assert (cyclic.cyclic, cyclic.domain) == (True, (-math.pi, 2 * math.pi))
    assert cyclic.covariates[0].expression == Call("hour", ("at",))
    assert (monotone.monotone, monotone.degree) == (-1, 2)
    assert (square.k, oblong.k, oblong.name) == ((4, 4), (5, 6), "te(a, c, by=g)")
    assert formula.of(Local) == [Local("local(z)", column("z"), 0.2)]
    assert formula.offsets == (Variable("offset(log(n))", Call("log", ("n",))),)


def test_pi_is_a_constant_only_in_an_angle():
    inflation, wave = parse("y ~ pi + sin(pi * t)").predictors
    assert inflation.expression == "pi"
    assert wave.expression == Call("sin", (Call("*", (math.pi, "t")),))


def test_the_sides_may_share_some_columns():
    assert parse("after - before ~ before").response.expression == Call("-", ("after", "before"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + z", "needs a response"),
        ("~ x", "needs a response"),
        ("y ~", "a term is missing"),
        ("y ~ s(x", "not closed"),
        ("y ~ birth weight", "backticks"),
        ("y ~ I(x > 1)", "no comparisons"),
        ("y ~ .", "name each one"),
        ("y ~ 0", "nothing to estimate"),
        ("y ~ 2020", "names no column"),
        ("y ~ x^2", r"write I\(x\^2\)"),
        ("y ~ a / b", r"write I\(a/b\)"),
        ("y ~ a - b", "For a difference"),
        ("y ~ s(x):z", "by=z"),
        ("log(y) ~ s(y)", "also used on the right"),
        ("factor(y) ~ x", "must be numeric"),
        ("y ~ s(x) + s(x, k=5)", "2 different terms named"),
        ("y ~ Intercept", "already has an intercept"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ log(x, 2)", "one argument"),
        ("y ~ log(s(x))", "out of place"),
        ("y ~ hour(t + 1)", "column of dates"),
        ("y ~ __import__('os')", "never run as Python"),
        ("y ~ np.log(x)", "never run as Python"),
        ("y ~ (lambda: 1)()", "cannot be read"),
        ("y ~ s(x, z)", r"te\(x, z\)"),
        ("y ~ s(x, k=1000000)", "from 3 to 500"),
        ("y ~ s(x, k=9^9^9^9)", "from 3 to 500"),
        ("y ~ s(x, k=4.5)", "whole number"),
        ("y ~ s(x, k=5, k=6)", "twice"),
        ("y ~ s(x, k=4, degree=4)", "must exceed"),
        ("y ~ s(x, degree=1, order=3)", "at most 2"),
        ("y ~ s(x, degre=2)", "Did you mean 'degree'"),
        ("y ~ s(x, domain=(1, 0))", "lower first"),
        ("y ~ s(x, fx=2)", "True or False"),
        ("y ~ s(x, bs='cc')", "period"),
        ("y ~ s(g, bs='re')", r"\(1 \| g\)"),
        ("y ~ s(x, bs='cc', domain=(0, 1), monotone='increasing')", "cannot be monotone"),
        ("y ~ te(x, x)", "must differ"),
        ("y ~ te(x, z, k=100)", "limit is 1,600"),
        ("y ~ local(z, bandwidth=0)", "positive"),
        ("y ~ (x:z | g)", "must be 1 or columns"),
        ("y ~ (1 | a + b)", "must be a column"),
        ("Surv(t) ~ x", "a time and an event"),
        pytest.param("y ~ " + "(" * 5000 + "x" + ")" * 5000, "nested too deeply", id="brackets"),
        pytest.param("y ~ I(" + "-" * 5000 + "x)", "nested too deeply", id="signs"),
        pytest.param("y ~ I(" + "x+" * 5000 + "x)", "200 operations", id="operations"),
        pytest.param("y ~ " + "*".join(f"x{i}" for i in range(40)), "too many terms", id="crossing"),
        pytest.param("y ~ x" + " + x" * 20_000, "limit is 50,000", id="length"),
        (None, "must be text"),
    ],
)
def test_refusals_name_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_a_wide_formula_is_not_a_deep_one():
    names = [f"x{i}" for i in range(1500)]
    assert linear_names(" + ".join(names)) == names


def random_arithmetic(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "a**2", "b**-1", "2.5", "2**a**2"])
    left, right = random_arithmetic(rng, depth - 1), random_arithmetic(rng, rng.randrange(depth))
    return rng.choice(["{} + {}", "{} - {}", "{}*{}", "{} / ({})", "-{} * {}", "({}) - ({})"]).format(left, right)


def test_arithmetic_agrees_with_python_and_its_label_reads_back():
    rng, values = random.Random(1), {"a": 1.37, "b": -0.59}
    for _ in range(300):
        text = f"a + {random_arithmetic(rng, 3)}"
        try:
            expected = eval(text, {}, values)
        except ZeroDivisionError:
            continue
        (found,) = parse(f"y ~ I({text.replace('**', rng.choice(['^', '**']))})").predictors
        assert evaluate(found.expression, values) == pytest.approx(expected, rel=1e-12)
        assert parse(f"y ~ {found.label}").predictors == (found,)


def random_terms(rng, depth):
    """A right side, with its terms worked out by set algebra."""
    if depth == 0:
        name = rng.choice("abcde")
        return name, {frozenset(name)}
    (left, first), (right, second) = random_terms(rng, depth - 1), random_terms(rng, rng.randrange(depth))
    products = {a | b for a, b in itertools.product(first, second)}
    sign, terms = rng.choice([("+", first | second), (":", products), ("*", first | second | products)])
    return f"({left}{' ' * rng.randrange(2)}{sign}{right})", terms


def test_expansion_is_set_algebra_in_order_of_degree():
    rng = random.Random(2)
    for _ in range(300):
        right, expected = random_terms(rng, 4)
        found = [frozenset(name.split(":")) for name in linear_names(right)]
        assert set(found) == expected
        assert list(map(len, found)) == sorted(map(len, expected))


def test_damaged_formulas_parse_or_raise_input_error():
    rng = random.Random(3)
    whole = "Surv ( t , e ) ~ 0 + a * b + s ( u , by = z , k = 9 , domain = c ( 0 , 1 ) ) + ( 1 | g ) + I ( x ^ 2 )"
    pieces = [*whole.split(), *"-/:`'\"[].\0é\ud800", "**", "1e999", "te", "local", "offset", "factor", "hour", "fx"]
    accepted = 0
    for _ in range(2500):
        tokens = whole.split()
        for _ in range(rng.randint(1, 2)):
            start = rng.randrange(len(tokens))
            tokens[start : start + rng.randrange(3)] = rng.choices(pieces, k=rng.randrange(2))
        try:
            accepted += bool(parse(" ".join(tokens)).response.label)
        except InputError as error:
            assert len(str(error)) > 20
    assert 100 < accepted < 2400


COLUMNS = {name: [1, 2] for name in ("y", "a", "b c", "g", "w")}


@pytest.mark.parametrize(
    ("text", "spelt"),
    [
        ("log(y) ~ .", "log(y) ~ a + `b c` + g"),
        ("y ~ . - a + s(a)", "y ~ (a + `b c` + g) - a + s(a)"),
        ("y ~ .^2 + (1 | g)", "y ~ (a + `b c`)^2 + (1 | g)"),
        ("Surv(y, g) ~ . + offset(.5 * a)", "Surv(y, g) ~ (`b c`) + offset(.5 * a)"),
    ],
)
def test_a_dot_is_every_other_column(text, spelt):
    assert read_formula(text, COLUMNS, "w").text == spelt


@pytest.mark.parametrize(
    ("text", "data", "message"),
    [("y ~ s(.)", COLUMNS, "name each one"), ("y ~ .", {"y": [1]}, "have none"), ("y ~ .", {"a`": [1]}, "Rename")],
)
def test_a_dot_that_cannot_be_spelt_out_says_why(text, data, message):
    with pytest.raises(InputError, match=message):
        read_formula(text, data)


@pytest.mark.parametrize("fit", [sb.fit_mean, sb.fit_quantile])
def test_a_fit_takes_a_dot(fit):
    ozone = sb.example("ozone")[["Ozone", "Wind", "Temp", "Month"]]
    assert fit("Ozone ~ .", ozone, weights="Month").coef().term.tolist() == ["Intercept", "Wind", "Temp"]
