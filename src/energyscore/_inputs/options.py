"""Checks of the keyword options that several scores share."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Literal

Method = Literal["auto", "quadrature", "dense", "closed_form", "draws"]
NanPolicy = Literal["propagate", "omit", "raise"]

DEFAULT_RTOL = 1e-14
# Below this, |x|^power is 1 to within 1e-9 for every double but zero: nothing is left to score.
SMALLEST_POWER = 1e-12


def as_number(value: object, name: str) -> float:
    if type(value) is float:
        return value
    if getattr(value, "shape", None) == ():
        value = value.item()  # type: ignore[attr-defined]
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    return float(value)


def as_count(value: object, name: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def as_power(value: object) -> float:
    power = as_number(value, "power")
    if not SMALLEST_POWER <= power < 2:
        raise ValueError(
            f"power must lie in (0, 2), and be at least {SMALLEST_POWER:g}; got {power}"
        )
    return power


def check_choice(value: object, name: str, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


class Settings:
    """The checked options of an exact score."""

    __slots__ = ("full_output", "method", "power", "psd_atol", "rtol")

    def __init__(
        self,
        power: float,
        method: Method = "auto",
        rtol: float = DEFAULT_RTOL,
        psd_atol: float = 0.0,
        full_output: bool = False,
    ) -> None:
        self.power = as_power(power)
        self.method = method
        self.rtol = as_number(rtol, "rtol")
        self.psd_atol = as_number(psd_atol, "psd_atol")
        self.full_output = full_output
        check_choice(method, "method", ("auto", "quadrature", "dense", "closed_form", "draws"))
        if not 0 < self.rtol < 1:
            raise ValueError(f"rtol must lie in (0, 1); got {rtol}")
        if not self.psd_atol >= 0:
            raise ValueError(f"psd_atol must not be negative; got {psd_atol}")

    def lenient(self) -> "Settings":
        """For covariances made from ones already checked."""
        return Settings(self.power, self.method, self.rtol, math.inf, self.full_output)
