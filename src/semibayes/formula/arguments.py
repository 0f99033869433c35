"""The arguments of a call such as s(x, k=10)."""

from typing import TypeVar

from semibayes.errors import InputError, listing, suggestion
from semibayes.formula.expressions import Variable
from semibayes.formula.syntax import Node
from semibayes.formula.variables import constant, numeric_variable

_Choice = TypeVar("_Choice")
_FLAGS = dict.fromkeys(("True", "TRUE", "T", "true"), True) | dict.fromkeys(("False", "FALSE", "F", "false"), False)


class Arguments:
    """A call's arguments, each checked as it is read. A setting that was left out reads as None."""

    def __init__(self, call: Node, allowed: tuple[str, ...]) -> None:
        self.call = call
        self.positional = [child for child in call.children if child.kind != "setting"]
        self.settings: dict[str, Node] = {}
        for child in call.children:
            if child.kind != "setting":
                continue
            if child.value not in allowed:
                raise self.error(f"there is no setting {child.value!r}. {suggestion(child.value, allowed)}")
            if child.value in self.settings:
                raise self.error(f"{child.value} is given twice.")
            self.settings[child.value] = child.children[0]

    def error(self, cause: str) -> InputError:
        return InputError(f"In {self.call.label}, {cause}")

    def covariates(self, count: int, usage: str) -> tuple[Variable, ...]:
        if len(self.positional) != count:
            raise self.error(f"the arguments should be {usage}.")
        return tuple(numeric_variable(node, f"A covariate of {self.call.value}()") for node in self.positional)

    def numbers(self, name: str) -> tuple[float, ...] | None:
        if (node := self.settings.get(name)) is None:
            return None
        several = node.kind == "tuple" or (node.kind == "call" and node.value == "c")
        return tuple(map(constant, node.children if several else [node]))

    def whole_numbers(self, name: str, least: int, most: int, count: int = 1) -> tuple[int, ...] | None:
        """`count` of them, where one number may stand for all."""
        if (values := self.numbers(name)) is None:
            return None
        if len(values) not in (1, count) or not all(least <= value <= most and value.is_integer() for value in values):
            each = ", or one for each covariate" if count > 1 else ""
            raise self.error(f"{name} must be a whole number from {least} to {most}{each}.")
        return tuple(map(int, values)) * (count // len(values))

    def flag(self, name: str) -> bool:
        return bool(self.choice(name, _FLAGS, "True or False"))

    def choice(self, name: str, choices: dict[str, _Choice], wanted: str = "") -> _Choice | None:
        if (node := self.settings.get(name)) is None:
            return None
        if node.kind not in ("name", "string") or node.value not in choices:
            raise self.error(f"{name} must be {wanted or 'one of ' + listing(list(choices))}.")
        return choices[node.value]
