"""The commands that question a saved fit, or compare formulas."""

import sys
from functools import partial
from typing import Annotated, Any

import typer

import semibayes as sb
from semibayes.cli.fits import Family, SampleColumns, Select
from semibayes.cli.options import Data, Level, Reading, data_path, given, option, with_groups
from semibayes.cli.saved import Csv, Saved, Scale, Taus, check_csv, opened, taus_of, write
from semibayes.cli.wording import in_options, show

_folds = partial(option, "Cross-validation")


@with_groups
def effects(
    fit: Saved,
    data: Data,
    variable: Annotated[str, typer.Argument(metavar="VARIABLE", help="A column on the formula's right side.")],
    *,
    by: Annotated[str | None, option("Output", "A column to average within.", "COLUMN")] = None,
    tau: Taus = None,
    level: Level = 0.95,
    scale: Scale = "formula",
    output: Csv = None,
    reading: Reading,
) -> None:
    """A variable's effect, averaged over the rows of DATA: as a table on a screen, and otherwise as CSV."""
    from semibayes.results.printout import Printout

    model, table = opened(fit, data, reading, output)
    found = model.effects(variable, table, by, level, scale=scale, tau=taus_of(tau))
    if output or not sys.stdout.isatty():
        write(found, output)
        return
    heading = f"Average effects, with {100 * level:g}% intervals"
    show(Printout(f"The effect of {variable}", (("Formula", model.formula), ("Scale", scale)), ((heading, found),)))


@with_groups
def check(
    fit: Saved,
    data: Data,
    *,
    time: Annotated[
        str | None, option("Checks", "A column to order the rows by, for serial correlation.", "COLUMN")
    ] = None,
    strict: Annotated[bool, option("Checks", "Exit with status 1 if there is a problem.", None, "--strict")] = False,
    output: Csv = None,
    reading: Reading,
) -> None:
    """Check a saved fit against its own rows, or against new ones."""
    model, table = opened(fit, data, reading, output)
    found = model.check(table, time=time)
    if output:
        write(found.findings.assign(advice=found.findings["advice"].map(in_options)), output)
    show(found)
    if strict and not found.ok:
        raise typer.Exit(1)


@with_groups
def compare(
    data: Data,
    formulas: Annotated[list[str], typer.Argument(metavar="FORMULA FORMULA...", help="Each in quotes.")],
    *,
    tau: Annotated[
        list[str] | None, option("Model", "The quantiles to score. Left out, means are fitted.", "LIST")
    ] = None,
    family: Family = None,
    select: Select = False,
    rows: SampleColumns,
    folds: Annotated[int, _folds("The number of folds.", "N")] = 5,
    time: Annotated[str | None, _folds("Predict each fold from earlier rows only, by this column.", "COLUMN")] = None,
    loss: Annotated[str | None, _folds("pinball, squared, or crps for the whole distribution.", "NAME")] = None,
    seed: Annotated[int, _folds("Decides the folds.", "N")] = 0,
    output: Csv = None,
    reading: Reading,
) -> None:
    """Rank formulas by how well they predict rows that they were not fitted to."""
    if len(set(formulas)) < max(len(formulas), 2):
        raise sb.InputError("Give two or more different formulas to compare, each in its own quotes.")
    if family and tau:
        raise sb.InputError("--family is for means and --tau for quantiles: give one of them.")
    taus, path = taus_of(tau), data_path(data)
    check_csv(output, [path])
    options: dict[str, Any] = {name: value for name, value in (("family", family), ("select", select)) if value}
    table = sb.read_table(path, **given(reading))
    found = sb.compare(formulas, table, taus, folds=folds, time=time, loss=loss, seed=seed, **given(rows), **options)
    if output:
        write(found.table, output)
    show(found)
