"""A study's write-up, and its files: CSV tables, PNG figures, one HTML page, and the main tables as Markdown."""

import base64
import io
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from semibayes.plots.panels import Panel, lay_out
from semibayes.report.pages import render
from semibayes.results.printout import Printout
from semibayes.tables import atomic_write, write_csv
from semibayes.tables.text import markdown_lines


@dataclass(frozen=True)
class Section:
    """`table` is text, ready to show. `panels` are saved as `figure`.png. A `main` section goes into the Markdown."""

    heading: str
    text: str
    table: pd.DataFrame | None = None
    figure: str = ""
    panels: Sequence[Panel] = ()
    main: bool = False


@dataclass(frozen=True)
class WriteUp:
    """The first section is the headline."""

    title: str
    facts: tuple[tuple[str, str], ...]
    sections: Sequence[Section]
    tables: Mapping[str, pd.DataFrame]

    def headline(self) -> Printout:
        first = self.sections[0]
        assert first.table is not None
        return Printout(self.title, self.facts, ((first.heading, first.table),), (first.text,))

    def write(self, folder: Path) -> None:
        for name, table in self.tables.items():
            write_csv(table, folder / f"{name}.csv")
        pictures = {section.figure: _png(section.panels) for section in self.sections if section.figure}
        files = {f"{name}.png": picture for name, picture in pictures.items()}
        encoded = {name: base64.b64encode(picture).decode() for name, picture in pictures.items()}
        page = render("studies/papers/page.html", study=self, pictures=encoded)
        files |= {"index.html": page.encode(), "comparison.md": "\n".join(self._markdown()).encode()}
        for name, content in files.items():
            with atomic_write(folder / name) as draft:
                draft.write_bytes(content)

    def _markdown(self) -> Iterable[str]:
        yield from (*(f"- {name}: {value}." for name, value in self.facts), "")
        for section in self.sections:
            if section.main and section.table is not None:
                yield from (f"### {section.heading}", "", textwrap.fill(section.text, 120), "")
                yield from markdown_lines([list(section.table.columns), *section.table.to_numpy().tolist()])
                yield ""


def _png(panels: Sequence[Panel]) -> bytes:
    file = io.BytesIO()
    with style.context("default"):
        lay_out(panels, Figure()).savefig(file, format="png", dpi=130)
    return file.getvalue()
