"""The errors that users meet, and the checks of plain arguments that raise them."""

from collections.abc import Collection
from math import isfinite
from operator import index
from typing import Any


class LacnfError(Exception):
    """The base of every error raised on purpose. The command line prints its message as one line."""


class InputError(LacnfError, ValueError):
    """An argument or a file cannot be used, or a request is past a limit. Exit status 2."""


class UnsoundChainError(LacnfError, RuntimeError):
    """A chain failed a health check, so no estimate from it can be trusted. Exit status 1."""


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int. Floats such as 1e6 pass if they are whole."""
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None
    if isinstance(value, bool) or number < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return number


def finite_number(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} must be a number, not {value!r}") from None
    if not isfinite(number):
        raise InputError(f"{name} must be finite, not {number}")
    return number


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value
