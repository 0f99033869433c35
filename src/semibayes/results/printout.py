"""Text and tables that print well, in a terminal and in a notebook."""

import textwrap
from dataclasses import dataclass
from html import escape

import pandas as pd

from semibayes.results.digits import Digits, p_text
from semibayes.results.estimates import COLUMNS

_WIDTH = 100
_P_VALUES = ("p_value", "p_wald", "p_f")


@dataclass(frozen=True, repr=False)
class Printout:
    title: str
    facts: tuple[tuple[str, str], ...] = ()
    tables: tuple[tuple[str, pd.DataFrame], ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        margin = max((len(name) for name, _ in self.facts), default=0) + 2
        parts = ["\n".join([self.title, *(f"{name + ':':<{margin}}{value}" for name, value in self.facts)])]
        parts += [f"{heading}\n{_as_text(formatted(table))}" for heading, table in self.tables]
        if self.notes:
            parts.append("\n".join(textwrap.fill(f"- {note}", _WIDTH, subsequent_indent="  ") for note in self.notes))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        facts = "<br>".join(f"{escape(name)}: {escape(value)}" for name, value in self.facts)
        tables = "".join(
            f"<p><b>{escape(heading)}</b></p>{formatted(table).to_html(index=False, border=0, escape=True)}"
            for heading, table in self.tables
        )
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        return f"<div><p><b>{escape(self.title)}</b><br>{facts}</p>{tables}<ul>{notes}</ul></div>"


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text, with one number of decimals in a column. Estimates and their limits follow the least `sd`."""
    shared = Digits.of_estimates(table["estimate"], table["sd"]) if {"estimate", "sd"} <= set(table.columns) else None
    alike = list(COLUMNS)
    if shared is None and {"lower", "upper"} <= set(table.columns):  # a ratio, which has limits but no SD
        alike = list(table.select_dtypes(float).columns.difference(["tau"]))
        shared = Digits.of(table[alike], 3)

    def cells(name: object, column: pd.Series) -> list[str]:
        if column.dtype.kind != "f":
            return [Digits.of(value)(value) if isinstance(value, float) else str(value) for value in column]
        write = p_text if name in _P_VALUES else shared if shared and name in alike else Digits.of(column)
        return [write(value) for value in column.astype(float)]

    return pd.DataFrame({name: cells(name, column) for name, column in table.items()}, columns=table.columns)


def _as_text(table: pd.DataFrame) -> str:
    """The first column to the left, with repeats left out, and the others to the right."""
    columns = [[str(name), *table[name]] for name in table.columns]
    columns[0] = [cell if row < 2 or cell != columns[0][row - 1] else "" for row, cell in enumerate(columns[0])]
    widths = [max(map(len, column)) for column in columns]
    lines = (
        "  ".join(
            ["", row[0].ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))]
        )
        for row in zip(*columns, strict=True)
    )
    return "\n".join(line.rstrip() for line in lines)
