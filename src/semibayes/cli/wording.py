"""The library's messages, with options in place of Python's arguments and functions."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from semibayes.results.printout import Printout

_VALUED = "tau|posterior|method|algorithm|family|trials|cluster|weights|loss|scale|level|time|folds|seed|sigma|liu"
_NAMED = "tau|level|chains|draws|warmup|threads|step|folds|seed|trials|weights|sigma|liu|restrict|by"
_RULES: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"(--[a-z-]+) or (?:read_table's )?[a-z_]+=": r"\1",
    r"sampling=Sampling\(draws=\.\.\.\)": "--draws",
    r"leave draws out": "leave --draws out",
    r"prior=Prior\(mean=\.\.\., sd=\.\.\.\)": "--prior-mean and --prior-sd",
    r"prior=Prior\(sd=\.\.\.\)": "--prior-sd",
    r"the prior's scale": "--prior-scale",
    r"\bfit_(quantile|mean)\b": r"'semibayes \1'",
    r"\bcheck\(\)": "'semibayes check'",
    r"\brandom_effects\(\)": "the pictures of --report",
    r"set data\['block'\] = np\.arange\(len\(data\)\) // (\d+)": r"number each \1 rows in a column named block,",
    r"\bselect=True": "--select",
    r"\bborrow=False": "--no-borrow",
    r"\bnew_groups=True": "--new-groups",
    r"\bsigma, restrict or liu": "--sigma, --restrict or --liu",
    r"\btau=\[([^]]*)\]": lambda found: f"--tau {found[1].replace(' ', '')}",
    r"\bwith tau=(?!\[)": "with --tau ",
    r"\bask for level=": "ask for --band ",
    r"\b(Give|give|leave out|extreme|lower|higher) tau\b": r"\1 --tau",
    r"\bto use cluster\b": "to use --cluster",
    rf'\b({_VALUED})="([\w-]*)"': r"--\1 \2",
    r"\b(cluster|weights|time|trials)=(?=['\"])": r"--\1 ",
    r"\b(cluster|weights|time|trials)=(?!\w)": r"--\1",
    rf"^({_NAMED})(?= (?:must|needs|holds|cannot|is the)\b)": r"--\1",
    r"^threshold(?= (?:must|needs)\b)": "--exceed",
}
# What is quoted is the user's own text, so it is matched first and left alone.
_PATTERN = re.compile("|".join([r"(?<![\w\[])'[^']*'(?!\w)", *(f"(?:{rule})" for rule in _RULES)]))


def in_options(message: str) -> str:
    def reworded(found: re.Match[str]) -> str:
        for rule, option in _RULES.items():
            if own := re.compile(rule).match(message, found.start()):
                return own.expand(option) if isinstance(option, str) else option(own)
        return found[0]

    return _PATTERN.sub(reworded, message)


def show(printout: "Printout") -> None:
    print(replace(printout, notes=tuple(map(in_options, printout.notes))))
