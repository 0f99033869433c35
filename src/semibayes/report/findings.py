"""What a fit found, in sentences made from its estimates and tests."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from semibayes.formula import Call, columns_of
from semibayes.results.coefficients import coefficients
from semibayes.results.curves import find_curves, whole_effect
from semibayes.results.digits import Digits, p_text
from semibayes.results.estimates import COLUMNS, combine
from semibayes.results.groups import variance_components
from semibayes.results.selection import selection
from semibayes.results.state import FitState, QuantileState
from semibayes.results.summary import point_text, round_points
from semibayes.results.wide import baselines, shown_series
from semibayes.terms import Curve, CurveBlock, LinearBlock, RandomBlock

_LEVEL, _CLEAR = 0.95, 0.05
_MOST_LEVELS = 4
_SHARES = np.linspace(0.1, 0.9, 9).tolist()


def findings(fit: FitState, tests: pd.DataFrame) -> list[str]:
    """`tests` is from `anova`. The clearest terms come first."""
    writer, layout = _Writer(fit, tests), fit.spec.layout
    blocks: list[LinearBlock | CurveBlock] = [*layout.of(LinearBlock), *layout.of(CurveBlock)]
    zero = {block.name: writer.p(block.name, "zero") for block in blocks}
    unclear = [name for name, p in zero.items() if p >= _CLEAR]
    ranked = sorted(blocks, key=lambda block: max(np.nan_to_num(zero[block.name], nan=1), 0.001))
    found = [writer.term(block) for block in ranked if block.name not in unclear]
    if unclear:
        names = _joined([f"{name} ({_p(zero[name])})" for name in unclear])
        found.append(f"There is no clear sign of an effect of {names}. That does not show that there is none.")
    if not blocks and layout.formula.intercept:
        found.append(writer.intercept())
    if isinstance(fit, QuantileState) and fit.kind == "ald":
        found.insert(0, "This posterior is not calibrated, so the intervals and p-values below may be too sure.")
    return [*found, *writer.groups(), *_selected(fit)]


class _Writer:
    """Figures are for the middle quantile. They are ratios with a family, and percentages for a logged response."""

    def __init__(self, fit: FitState, tests: pd.DataFrame) -> None:
        self.fit, self.formula = fit, fit.spec.layout.formula
        self.tests = {(term, hypothesis): p for term, hypothesis, p in tests.itertuples(index=False)}
        self.taus = fit.keys.get("tau", ())
        self.middle = int(np.abs(np.subtract(self.taus, 0.5)).argmin()) if self.taus else 0
        values = coefficients(fit, _LEVEL)[list(COLUMNS)].to_numpy().reshape(len(fit.posterior.mean), -1, len(COLUMNS))
        self.coef = dict(zip(fit.spec.linear_names, values.swapaxes(0, 1), strict=True))  # (series, COLUMNS)
        left, self.response = self.formula.response.expression, self.formula.response.label
        self.logged = False
        if isinstance(left, Call) and left.function == "log" and isinstance(left.arguments[0], str) and not fit.family:
            self.logged, self.response = True, left.arguments[0]

    def p(self, term: str, hypothesis: str) -> float:
        return float(self.tests.get((term, hypothesis), np.nan))

    @property
    def subject(self) -> str:
        if self.taus:
            tau = self.taus[self.middle]
            return f"the {'median' if tau == 0.5 else f'{tau:g} quantile'} of {self.response}"
        if self.fit.family is not None and self.fit.family.link.name == "logit":
            labels = self.fit.origin.labels
            return f"the odds of {self.response}{f' being {labels[1]}' if labels else ''}"
        return f"the {'geometric ' * self.logged}mean of {self.response}"

    def does(self, verb: str) -> str:
        """The subject with its verb. Odds are plural."""
        return f"{self.subject} {verb}{'s' * (not self.subject.startswith('the odds'))}"

    def change(self, values: np.ndarray, interval: bool = True) -> str:
        """From an estimate's `COLUMNS`."""
        if not np.isfinite(values).all():
            return "an amount that censoring hides"
        estimate, sd, lower, upper = values
        with np.errstate(over="ignore"):
            if self.fit.family is not None:
                estimate, lower, upper = np.exp([estimate, lower, upper])
                sd = min(estimate * sd, lower / 4)
            elif self.logged:
                sd, (estimate, lower, upper) = 100 * sd * np.exp(estimate), 100 * np.expm1([estimate, lower, upper])
        digits = Digits.of_estimates(estimate, 4 * sd)

        def write(value: float) -> str:
            return f"{'+' * int(value > 0 and not self.fit.family)}{digits(value)}{'%' * self.logged}"

        limits = f" ({write(lower)} to {write(upper)})" if interval and upper > lower else ""
        return f"{'a factor of ' * bool(self.fit.family)}{write(estimate)}{limits}"

    def term(self, block: LinearBlock | CurveBlock) -> str:
        sentences = self._linear(block) if isinstance(block, LinearBlock) else self._curve(block)
        return " ".join(sentences)

    def intercept(self) -> str:
        estimate, sd, lower, upper = self.coef["Intercept"][self.middle]
        digits = Digits.of_estimates(estimate, sd)
        interval = f"{digits(lower)} to {digits(upper)}"
        return f"The model has no fixed term but its intercept, which is {digits(estimate)} ({interval})."

    def groups(self) -> Iterator[str]:
        if not (blocks := self.fit.spec.layout.of(RandomBlock)):
            return
        table = variance_components(self.fit)
        for block in blocks:
            sds = table["sd"][table["term"] == block.name].to_numpy().reshape(-1, len(block.effects))[self.middle]
            parts = [
                f"{Digits.of(sd, 2)(sd)} in their {'intercepts' if effect == 'Intercept' else f'slopes on {effect}'}"
                for effect, sd in zip(block.effects, sds, strict=True)
            ]
            scale = self.fit.family.link.name if self.fit.family else "log" * self.logged
            yield (
                f"The {len(block.levels):,} groups of {block.name} differ with a standard deviation of "
                f"{_joined(parts)}{f', on the {scale} scale' if scale else ''}."
            )

    def _linear(self, block: LinearBlock) -> Iterator[str]:
        at_middle = {name: self.coef[name][self.middle] for name in block.names}
        names, p = list(at_middle), _bracketed(self.p(block.name, "zero"))
        baseline = baselines(self.fit.spec).get(block.name)
        if len(block.numeric) == 1 and not block.factors:
            yield f"With one more unit of {block.name}, {self.does('change')} by {self.change(at_middle[names[0]])}."
        elif baseline is not None:
            if len(names) > _MOST_LEVELS:
                names.sort(key=lambda name: at_middle[name][0])
                names = [names[0], names[-1]]
            changes = [f"by {self.change(at_middle[name])} for “{name[len(block.name) + 1 : -1]}”" for name in names]
            ends = f", the lowest and highest of {block.size} other levels" * (len(names) < block.size)
            yield f"Compared with {block.name} “{baseline}”, {self.does('differ')} {_joined(changes)}{ends}."
        elif len(labels := [*block.numeric, *block.factors]) > 1:
            yield f"The effect of {labels[0]} on {self.subject} depends on {_joined(labels[1:])}{p}."
        else:
            yield f"Each level of {block.name} has its own intercept, as the table of estimates shows."
            return
        if len(block.numeric + block.factors) == 1:
            if others := self._sharing(block.name):
                yield f"That is this term's part alone, beside {others}."
            lower, upper = np.transpose(list(at_middle.values()))[2:]
            if p and ((lower < 0) & (upper > 0)).all():
                pooled = "all quantiles" if self.taus else "its levels"
                yield f"The evidence for an effect comes from {pooled} together{p}."
        yield from self._across_quantiles(block.name, self.coef[names[0]] if block.size == 1 else None)

    def _curve(self, block: CurveBlock) -> Iterator[str]:
        along, zero, constant = (
            _joined(list(block.covariates)),
            self.p(block.name, "zero"),
            self.p(block.name, "constant"),
        )
        curve = find_curves(self.fit.spec, block.name)[0]
        if block.by is None:
            claim = f"{self.does('change')} with" if zero < _CLEAR else f"a curve is fitted to {self.subject} along"
            yield f"{_capital(claim)} {along}{_bracketed(zero)}."
            shape = "a straight line" if len(block.covariates) == 1 else "a plane"
            if not np.isnan(constant):
                verdict = "clearly departs" if constant < _CLEAR else "does not clearly depart"
                yield f"The relation {verdict} from {shape} ({_p(constant)})."
        elif np.isnan(constant):
            yield f"The effect of {block.by} on {self.subject} is fitted as a curve in {along}, which has no test."
        elif constant < _CLEAR:
            yield f"The effect of {block.by} on {self.subject} changes with {along} ({_p(constant)})."
        else:
            yield (
                f"There is a clear effect of {block.by}{_bracketed(zero)}, "
                f"but no clear sign that it changes with {along} ({_p(constant)})."
            )
        # Beside other terms of its covariate, a curve's rise is that at a point where those vanish, and misleads.
        if block.by is None and (others := self._sharing(block.name, *block.covariates)):
            yield f"That is this term's part alone, beside {others}."
        elif len(block.covariates) == 1 and not block.levels:
            yield from self._extremes(curve)
        yield from self._across_quantiles(block.name, None)

    def _extremes(self, curve: Curve) -> Iterator[str]:
        """Among round values of the covariate. They are picked from the fit, so they get no interval."""
        block, spec = curve.block, self.fit.spec
        (label,), points = block.covariates, round_points(block.splines[0].breaks, _SHARES)
        points = points[curve.has_rows({label: points})]
        matrix = whole_effect(spec, curve, {label: points}, constant=True)
        values = combine(self.fit.posterior, matrix, _LEVEL).values[:, self.middle]
        seen = np.flatnonzero(np.isfinite(values).all(axis=0))
        if len(seen) < 2 or not np.ptp(values[0, seen]):
            return
        first, second = sorted(seen[[values[0, seen].argmin(), values[0, seen].argmax()]])
        at = [point_text(self.fit, {label: points[index]}) for index in (first, second)]
        if block.by is not None:
            yield (
                f"With one more unit of {block.by} it changes by {self.change(values[:, first], False)} where {label} "
                f"is {at[0]}, and by {self.change(values[:, second], False)} where it is {at[1]}."
            )
            return
        gap = combine(self.fit.posterior, matrix[[second]] - matrix[[first]], _LEVEL).values[:, self.middle, 0]
        yield f"As {label} goes from {at[0]} to {at[1]}, the change is {self.change(gap, False)}."

    def _sharing(self, name: str, *counted: str) -> str:
        """The other terms that hold this one's columns, apart from those that its figures have `counted`."""
        columns = {
            term.name: {column for variable in term.variables for column in columns_of(variable.expression)}
            for term in self.formula.terms
            if term.block_type is not RandomBlock and term.name not in counted
        }
        others = [other for other, held in columns.items() if other != name and held & columns.get(name, set())]
        return _joined(others)

    def _across_quantiles(self, name: str, values: np.ndarray | None) -> Iterator[str]:
        parallel, shown = self.p(name, "parallel"), list(shown_series(self.fit).values())
        if parallel >= _CLEAR:
            yield f"The effect does not clearly differ between quantiles ({_p(parallel)})."
        elif parallel < _CLEAR:
            ends = ""
            if values is not None and len(shown) > 1:
                ends = ": " + _joined(
                    [f"{self.change(values[i], False)} at τ = {self.taus[i]:g}" for i in (shown[0], shown[-1])]
                )
            yield f"The effect differs between quantiles ({_p(parallel)}){ends}."


def _selected(fit: FitState) -> Iterator[str]:
    if fit.selection is None:
        return
    table = selection(fit).set_index("term")
    parts = [
        f"{state} for {_joined([f'{term} ({_chance(p)})' for term, p in table[state][likeliest].items()])}"
        for state in ("varying", "constant", "absent")
        if (likeliest := table.idxmax(axis=1) == state).any()
    ]
    yield f"By the selection of terms, the effect is most probably {'; '.join(parts)}."


def _chance(probability: float) -> str:
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def _p(p: float) -> str:
    figure = "> 0.99" if p > 0.99 else f"{'= ' * (p >= 0.001)}{p_text(p)}"
    return f"p {figure}".replace(" ", "\N{NO-BREAK SPACE}")


def _bracketed(p: float) -> str:
    return "" if np.isnan(p) else f" ({_p(p)})"


def _joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
