"""The commands that fit a model."""

import json
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import semibayes as sb
from semibayes.cli.options import (
    Data,
    Level,
    Reading,
    by_term,
    check_outputs,
    data_path,
    given,
    numbers,
    option,
    with_groups,
)
from semibayes.cli.wording import in_options, show

_model = partial(option, "Model")
_prior = partial(option, "Prior, in the data's units")
_sampling = partial(option, "Sampling")
_output = partial(option, "Output")

FormulaText = Annotated[str, typer.Argument(metavar="FORMULA", help='In quotes, such as "y ~ x + s(u, by=z)".')]
Family = Annotated[str | None, _model("gaussian, binomial, poisson, negbin, gamma or tweedie.", "NAME")]
Select = Annotated[bool, _model("Find whether each term is absent, constant or varying.", None, "--select")]


@dataclass(frozen=True)
class SampleColumns:
    weights: Annotated[str | None, _model("The column of sampling weights.", "COLUMN")] = None
    cluster: Annotated[str | None, _model("The column that groups dependent rows.", "COLUMN")] = None


@dataclass(frozen=True)
class SlopePrior:
    prior_mean: Annotated[
        list[str] | None, _prior("Of the linear coefficients: one number, or x1=2,x2=0.5.", "VALUES")
    ] = None
    prior_sd: Annotated[list[str] | None, _prior("Their standard deviations, written likewise.", "VALUES")] = None
    prior_cov: Annotated[str | None, _prior("Or their covariance matrix, by rows: '1,0.5;0.5,2'.", "MATRIX")] = None

    def prior(self, **pairs: str | None) -> "sb.Prior | None":
        settings: dict[str, Any] = {
            name: tuple(numbers(f"--prior-{name}", text)) for name, text in pairs.items() if text is not None
        }
        if not settings and not given(self):
            return None
        if self.prior_cov is not None:
            rows = settings["cov"] = [numbers("--prior-cov", row) for row in self.prior_cov.split(";")]
            if any(len(row) != len(rows) for row in rows):
                raise sb.InputError(f"--prior-cov takes a square matrix such as '1,0.5;0.5,2', not {self.prior_cov!r}.")
        return sb.Prior(by_term("--prior-mean", self.prior_mean), by_term("--prior-sd", self.prior_sd), **settings)


@dataclass(frozen=True)
class Chains:
    chains: Annotated[int | None, _sampling("The number of chains.", "N")] = None
    draws: Annotated[int | None, _sampling("For each chain, after warm-up. By default, enough to converge.", "N")] = (
        None
    )
    warmup: Annotated[int | None, _sampling("Iterations to discard from each chain.", "N")] = None
    algorithm: Annotated[str | None, _sampling("auto, gibbs, or metropolis for Yang & Huang's scheme.", "NAME")] = None
    step: Annotated[float | None, _sampling("The proposal SD of metropolis; tuned if left out.", "SD")] = None
    threads: Annotated[int | None, _sampling("The number of threads, which never changes the draws.", "N")] = None


@dataclass(frozen=True)
class Output:
    save: Annotated[Path | None, _output("Save the fit, for predict, effects and check.", "FIT")] = None
    report: Annotated[Path | None, _output("Write a self-contained HTML report.", "FILE.html")] = None
    as_json: Annotated[bool, _output("Print one JSON object in place of the summary.", None, "--json")] = False
    level: Level = 0.95


@with_groups
def quantile(
    data: Data,
    formula: FormulaText,
    *,
    tau: Annotated[list[str], _model("The quantiles, such as 0.1,0.5,0.9.", "LIST")] = ["0.5"],  # noqa: B006
    posterior: Annotated[str, _model("calibrated, ald (Yang & Huang's) or composite.", "NAME")] = "calibrated",
    method: Annotated[
        str | None, _model("fast or mcmc. The default is fast, but mcmc for ald or with sampling options.", "NAME")
    ] = None,
    borrow: Annotated[bool, _model("Pool each term across quantiles, as far as the data support.")] = True,
    select: Select = False,
    rows: SampleColumns,
    output: Output,
    slopes: SlopePrior,
    prior_smoothing: Annotated[
        str | None, _prior("Inverse gamma shape and scale of each curve's variance.", "A,B")
    ] = None,
    prior_scale: Annotated[str | None, _prior("Inverse gamma shape and scale of sigma.", "A,B")] = None,
    seed: Annotated[int | None, _sampling("Makes the draws repeatable.", "N")] = None,
    chains: Chains,
    reading: Reading,
) -> None:
    """Fit one quantile of the response, or several."""
    taus = numbers("--tau", ",".join(tau))
    prior = slopes.prior(smoothing=prior_smoothing, scale=prior_scale)
    sampling = sb.Sampling(**given(chains)) if given(chains) else None
    table = _prepare(data, reading, output)
    fit = sb.fit_quantile(
        formula,
        table,
        taus,
        posterior=posterior,
        method=method,
        prior=prior,
        sampling=sampling,
        seed=seed,
        borrow=borrow,
        select=select,
        **given(rows),
    )
    _deliver(fit, formula, output)


@with_groups
def mean(
    data: Data,
    formula: FormulaText,
    *,
    family: Family = None,
    trials: Annotated[str | None, _model("For the binomial, the column of numbers of trials.", "COLUMN")] = None,
    sigma: Annotated[float | None, _model("The errors' standard deviation, if it is known.", "SD")] = None,
    restrict: Annotated[list[str] | None, _model("Such as 'x1 + x2 = 3'. Repeatable.", "EQUATION")] = None,
    liu: Annotated[float | None, _model("Liu's d, for his shrinkage estimator.", "D")] = None,
    select: Select = False,
    rows: SampleColumns,
    output: Output,
    slopes: SlopePrior,
    reading: Reading,
) -> None:
    """Fit the mean: by profile least squares, with a prior by Wu's linear Bayes estimator, or with a family."""
    prior = slopes.prior()
    table = _prepare(data, reading, output)
    gaussian: dict[str, Any] = {"sigma": sigma, "restrict": restrict or None, "liu": liu}
    fit = sb.fit_mean(
        formula, table, family=family, trials=trials, prior=prior, select=select, **gaussian, **given(rows)
    )
    _deliver(fit, formula, output)


def _prepare(data: str, reading: Reading, output: Output) -> Any:
    """The table, once it is known that the results can be written."""
    from semibayes.settings import check_level

    check_level(output.level)
    path = data_path(data)
    check_outputs([output.save, output.report], [path])
    return sb.read_table(path, **given(reading))


def _deliver(fit: Any, formula: str, output: Output) -> None:
    # Files come first, so that a closed pipe, as after `| head`, does not lose them.
    if output.save:
        fit.save(output.save)
    if output.report:
        from semibayes.report import write_report

        write_report(fit.state, output.report, reword=in_options)
    if not output.as_json:
        show(fit.summary(output.level))
        return
    tables = {"coef": fit.coef(output.level)} | ({"selection": fit.selection()} if fit.state.selection else {})
    print(json.dumps({"formula": formula} | {name: _records(table) for name, table in tables.items()}, indent=2))


def _records(table: Any) -> list[dict[str, Any]]:
    return [
        {name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in row.items()}
        for row in table.to_dict("records")
    ]
