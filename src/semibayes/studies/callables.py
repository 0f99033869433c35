"""The user's functions, which take by name whichever of a study's settings they need."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from semibayes.errors import InputError


@dataclass(frozen=True)
class Step:
    function: Callable[..., Any]
    settings: tuple[str, ...]  # those that it takes

    @classmethod
    def of(cls, role: str, function: Any, usage: str, offered: Collection[str] = ()) -> "Step":
        """`usage` shows the arguments that are always passed, such as "data, seed=seed"."""
        if not callable(function):
            raise InputError(f"{role} must be a function of ({usage}), not a {type(function).__name__}.")
        signature = inspect.signature(function)
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
        taken = tuple(name for name in offered if (takes_all or name in signature.parameters) and name not in fixed)
        always = usage.split(", ")
        named = [argument.partition("=")[0] for argument in always if "=" in argument]
        try:
            signature.bind(*always[: len(always) - len(named)], **dict.fromkeys([*named, *taken]))
        except TypeError as error:
            extra = f" and any of the settings {', '.join(offered)} by name" if offered else ""
            raise InputError(f"{role} is called with ({usage}){extra}, which does not suit it: {error}.") from None
        return cls(function, taken)

    def __call__(self, setting: Mapping[str, Any], *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named, **{name: setting[name] for name in self.settings})
