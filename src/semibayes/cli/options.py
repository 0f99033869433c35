"""Options that commands share, and the reading of option values."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import semibayes as sb

_EXAMPLE = "example:"
# A term's name may itself hold commas and equals signs, so a pair ends only after a number.
_PAIR = re.compile(r"\s*(.+?)\s*=\s*([-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?)\s*(?:,|$)")

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, TSV, Excel, Parquet, Stata or SPSS file; or example:wages, example:births or example:ozone.",
    ),
]


def option(panel: str, text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


Level = Annotated[float, option("Output", "The probability of the intervals in the tables.", "P")]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take dataclasses of options, whose fields Typer sees as the command's own."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**values: Any) -> None:
        built = {name: group(**{key: values.pop(key) for key in fields[name]}) for name, group in groups.items()}
        command(**values, **built)

    flat = [p for name in parameters for p in (fields[name].values() if name in groups else [parameters[name]])]
    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


def given(group: Any) -> dict[str, Any]:
    """The options that were set, so that the library's defaults hold for the rest."""
    return {name: value for name, value in asdict(group).items() if value is not None}


_reading = functools.partial(option, "Reading DATA")


@dataclass(frozen=True)
class Reading:
    encoding: Annotated[str | None, _reading("If not UTF-8: cp1252, gb18030, utf-16 and so on.", "NAME")] = None
    sheet: Annotated[str | None, _reading("A workbook's sheet, by name or number from 1.", "NAME")] = None
    separator: Annotated[str | None, _reading("The character between cells, or 'tab'.", "CHAR")] = None
    decimal: Annotated[str | None, _reading("The decimal mark: '.' or ','.", "MARK")] = None
    header_row: Annotated[int | None, _reading("The row of column names, from 1.", "N")] = None
    date_format: Annotated[str | None, _reading("Such as %d/%m/%Y.", "FORMAT")] = None
    missing: Annotated[list[str] | None, _reading("A further code for missing, such as -999. Repeatable.", "TEXT")] = (
        None
    )
    not_missing: Annotated[list[str] | None, _reading("A word, such as NA, that is a label. Repeatable.", "TEXT")] = (
        None
    )
    last_year: Annotated[int | None, _reading("The latest year that a two-digit year can mean.", "YEAR")] = None
    text: Annotated[list[str] | None, _reading("A column of codes to leave as written. Repeatable.", "COLUMN")] = None


def data_path(data: str) -> Path:
    if not data.startswith(_EXAMPLE):
        return Path(data)
    from semibayes.examples import example_path

    return example_path(data.removeprefix(_EXAMPLE))


def check_outputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    from semibayes.tables import check_output

    taken = list(inputs)
    for path in filter(None, outputs):
        check_output(path, taken)
        taken.append(path)


def numbers(flag: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise sb.InputError(f"{flag} takes numbers with commas between them, such as 0.1,0.5, not {text!r}.") from None


def by_term(flag: str, texts: list[str] | None) -> float | dict[str, float] | None:
    """One number for all terms, or pairs such as `x1=2,x2=0.5`."""
    if not texts:
        return None
    text = ",".join(texts)
    pairs = _PAIR.findall(text)
    try:
        if not pairs or _PAIR.sub("", text):
            return float(text)
        values = {name: float(value) for name, value in pairs}
    except ValueError:
        raise sb.InputError(f"{flag} takes one number, or pairs such as x1=2,x2=0.5, not {text!r}.") from None
    if len(values) < len(pairs):
        raise sb.InputError(f"{flag} names a term twice in {text!r}.")
    return values
