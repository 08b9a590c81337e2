"""A number that carries its error."""

from __future__ import annotations

from dataclasses import dataclass
from math import floor, isfinite, log10, nan
from typing import Any

import numpy as np


@dataclass(frozen=True, repr=False)
class Estimate:
    """A value, its standard error, and its integrated autocorrelation time, which is ½ for independent samples.

    They are floats, or arrays of one shape, and then the estimate is indexed like them. NaN means undefined.

    >>> Estimate(6.7944, 0.031, 0.6)
    6.79(3)
    """

    value: Any
    error: Any
    tau_int: Any = nan

    def __post_init__(self) -> None:
        arrays = np.broadcast_arrays(*(np.array(values, float) for values in vars(self).values()))
        for name, values in zip(vars(self), arrays, strict=True):
            vars(self)[name] = values.copy() if values.ndim else float(values)

    def __getitem__(self, index: Any) -> Estimate:
        return Estimate(self.value[index], self.error[index], self.tau_int[index])

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return True

    def __float__(self) -> float:
        return float(self.value)

    def reshape(self, shape: tuple[int, ...]) -> Estimate:
        return Estimate(*(np.reshape(values, shape) for values in vars(self).values()))

    def where(self, defined: Any) -> Estimate:
        """Undefined elsewhere."""
        return Estimate(*(np.where(defined, values, nan) for values in vars(self).values()))

    def widened(self, factor: float) -> Estimate:
        """With `factor` times the variance."""
        return Estimate(self.value, self.error * factor**0.5, self.tau_int * factor)

    def as_dict(self) -> dict[str, Any]:
        """Plain values for JSON, with None for what is undefined."""
        return {
            name: np.where(np.isfinite(x), np.asarray(x, object), np.asarray(None)).tolist()
            for name, x in vars(self).items()
        }

    def __repr__(self) -> str:
        if not np.ndim(self.value):
            return with_error(self.value, self.error)
        text = {"all": lambda i: with_error(self.value.flat[i], self.error.flat[i])}
        return np.array2string(np.arange(self.value.size).reshape(self.value.shape), formatter=text)  # type: ignore[arg-type]

    def __format__(self, spec: str) -> str:
        """A number's format, such as .3f, gives the value alone; any other pads the text."""
        return format(self.value if spec[-1:] in set("eEfFgG%") else repr(self), spec)


def with_error(value: float, error: float) -> str:
    """The error is in units of the last digit. It has one digit, or two where one would round it by over a fifth."""
    if not isfinite(value):
        return "undefined"
    if not (isfinite(error) and error > 0):
        return f"{value:.6g}"
    last = floor(log10(error))
    last -= error < 1.95 * 10.0**last
    digits = round(error / 10.0**last)
    exponent = floor(log10(max(abs(value), error)))
    if exponent < -4 or last > 3:
        return f"{value / 10.0**exponent:.{exponent - last}f}({digits})e{exponent}"
    if last >= 0:
        return f"{value:.0f}({error:.0f})"
    return f"{value:z.{-last}f}({digits})"
