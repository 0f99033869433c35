"""Text and tables that print well, in a terminal and in a notebook."""

import textwrap
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

_WIDTH = 100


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
    """Every cell as text. In a table of estimates, a row's digits follow its `sd`."""
    cells = {name: [_cell(value) for value in table[name]] for name in table.columns}
    if {"estimate", "sd"} <= set(table.columns):
        for name in {"estimate", "sd", "lower", "upper"} & set(table.columns):
            cells[name] = [to_precision(value, sd) for value, sd in zip(table[name], table["sd"], strict=True)]
    return pd.DataFrame(cells, columns=table.columns)


def to_precision(value: float, sd: float) -> str:
    """The value, to the second significant digit of its standard deviation."""
    if not (np.isfinite(value) and np.isfinite(sd) and sd > 1e-12 * abs(value) and sd > 0):
        return _cell(value)
    decimals = 1 - int(np.floor(np.log10(sd)))
    if -8 <= decimals <= 7:
        return f"{value:z.{max(decimals, 0)}f}"
    return f"{value:.{max(1, decimals + int(np.floor(np.log10(max(abs(value), sd)))))}e}"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return str(value)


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
