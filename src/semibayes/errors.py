"""The one error and the one warning that users see."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType

_PACKAGE = str(Path(__file__).parent)


class InputError(ValueError):
    """The data, the formula or an argument cannot be used; the message names the cause."""


class FitWarning(UserWarning):
    """A doubt about a fit."""


_HEARD: ContextVar[list[str] | None] = ContextVar("heard", default=None)


@contextmanager
def heard() -> Iterator[list[str]]:
    """The messages of the warnings issued within it."""
    token = _HEARD.set(messages := list[str]())
    try:
        yield messages
    finally:
        _HEARD.reset(token)


def warn(message: str) -> None:
    """Issue a FitWarning that points at the user's own line."""
    frame: FrameType | None = sys._getframe()
    depth = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    if (messages := _HEARD.get()) is not None:
        messages.append(message)
    warnings.warn(message, FitWarning, stacklevel=depth)


def listing(names: Sequence[object], most: int = 12) -> str:
    """Names for a message, cut short when there are many."""
    shown = ", ".join(repr(str(name)) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def suggestion(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"The choices are {listing(list(by_folded.values()))}." if by_folded else "There are none."
