"""What the commands on a saved fit share: reading it with its rows, and writing CSV."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import semibayes as sb
from semibayes.cli.options import Reading, check_outputs, data_path, given, numbers, option

Saved = Annotated[Path, typer.Argument(metavar="FIT", help="A file written by --save.")]
Csv = Annotated[Path | None, option("Output", "Write the results here, as CSV.", "FILE")]
Scale = Annotated[
    str, option("Output", "formula; original, to undo a transform of the response; or a family's link.", "NAME")
]
Taus = Annotated[list[str] | None, option("Output", "Quantiles other than the fit's, such as 0.1,0.5,0.9.", "LIST")]


def taus_of(texts: list[str] | None) -> list[float] | None:
    return numbers("--tau", ",".join(texts)) if texts else None


def check_csv(output: Path | None, inputs: list[Path]) -> None:
    check_outputs([output], inputs)
    if output and output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".dta", ".sav", ".json", ".tsv"):
        raise sb.InputError(f"The results are written as CSV, so the name '{output}' would mislead: end it in .csv.")


def opened(fit: Path, data: str, reading: Reading, output: Path | None) -> tuple[Any, Any]:
    """The fit, and the rows with its codes as they are written, once it is known that the results can be written."""
    from semibayes.tables.labels import respelled

    path = data_path(data)
    check_csv(output, [fit, path])
    model = sb.load(fit)
    layout = model.spec.layout
    codes = [v.expression for v in layout.formula.predictors if respelled(layout.levels.get(v.label, ()))]
    text = [*(reading.text or ()), *(name for name in codes if isinstance(name, str))]
    options: dict[str, Any] = given(reading) | {"text": text}
    return model, sb.read_table(path, **options)


def write(table: Any, output: Path | None) -> None:
    from semibayes.tables import write_csv

    if output is None and isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")  # whatever the locale
    write_csv(table, output or sys.stdout)
