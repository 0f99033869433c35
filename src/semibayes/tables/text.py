"""A frame of text, which stays text in LaTeX, Markdown and spreadsheets."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from semibayes.tables.output import PathLike, atomic_write, defused

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_MARKDOWN = re.compile(r"[\\`*_<>|&~$]|\](?=\()")
_FIGURES = re.compile(r"(?:[-+\d.e ,()\[\]]|inf)*")
_CONTROL = re.compile(r"[\x00-\x1f]")


class TextFrame(pd.DataFrame):
    """A pandas frame whose exports escape the names in it."""

    @property
    def _constructor(self) -> type["TextFrame"]:
        return TextFrame

    def to_latex(self, *arguments: Any, escape: bool = True, **options: Any) -> Any:
        """As in pandas, but LaTeX's special characters are escaped unless `escape` is False."""
        frame = self._rewritten(_latex, cells=True) if escape else pd.DataFrame(self)
        if options.get("index", True) and "columns" not in options:
            options.setdefault("column_format", "l" * self.index.nlevels + "r" * self.shape[1])
        return frame.to_latex(*arguments, escape=False, **options)

    def to_markdown(self, buf: PathLike | None = None, *, index: bool = True) -> str | None:
        """A pipe table with its markup escaped, returned or else written to the path `buf`."""
        frame = self._rewritten(lambda text: _MARKDOWN.sub(r"\\\g<0>", text), cells=True)
        rows = [["", *frame.columns], *frame.itertuples()]
        text = "\n".join(markdown_lines([[str(cell) for cell in row[not index :]] for row in rows]))
        if buf is None:
            return text
        with atomic_write(buf) as draft:
            draft.write_text(f"{text}\n", "utf-8")
        return None

    def to_excel(self, *arguments: Any, **options: Any) -> None:
        """As in pandas, but a name that a spreadsheet would run as a formula gets a leading `'`."""
        self._rewritten(defused).to_excel(*arguments, **options)

    def to_csv(self, *arguments: Any, **options: Any) -> Any:
        """As in pandas, but a name that a spreadsheet would run as a formula gets a leading `'`."""
        return self._rewritten(defused).to_csv(*arguments, **options)

    def _rewritten(self, rewrite: Callable[[str], object], cells: bool = False) -> pd.DataFrame:
        def safe(value: object) -> object:
            return rewrite(_CONTROL.sub(" ", value)) if isinstance(value, str) else value

        def unless_figures(value: object) -> object:
            return safe(value) if cells or not _FIGURES.fullmatch(str(value)) else value

        return pd.DataFrame(self).map(unless_figures).rename(index=safe, columns=safe)


def markdown_lines(rows: Sequence[Sequence[str]]) -> Iterable[str]:
    """The first row is the header."""
    return (f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def _latex(text: str) -> str:
    # After the line break that ends a row, [ and * would be read as its options.
    return "{}" * text.startswith(("[", "*")) + text.translate(_LATEX)
