"""Where the exact scores collect their values, errors and counts."""

import numpy as np

from .._core import bindings
from .._inputs.arrays import Array, Floats, Selector, Shape
from .._inputs.options import Settings
from .._inputs.result import AccuracyWarning, Result, result, warn


class Tally:
    """Values over a batch; with errors and counts if asked for."""

    __slots__ = ("error", "evaluations", "value")

    def __init__(self, value: Array, error: Array | None, evaluations: Array | None) -> None:
        self.value = value
        self.error = error
        self.evaluations = evaluations

    @staticmethod
    def zeros(shape: Shape, full: bool) -> "Tally":
        if full:
            return Tally(np.zeros(shape), np.zeros(shape), np.zeros(shape))
        return Tally(np.zeros(shape), None, None)

    def select(self, selector: Selector) -> "Tally":
        if self.error is None or self.evaluations is None:
            return Tally(selector(self.value, 0), None, None)
        return Tally(*(selector(part, 0) for part in (self.value, self.error, self.evaluations)))

    def touch(self) -> int:
        """Have the system map the memory. Returns no flags."""
        for part in (self.value, self.error, self.evaluations):
            if part is not None:
                part.fill(0)
        return 0

    def add(self, other: "Tally", sign: int = 1, summed: bool = False) -> None:
        """Add or subtract `other` in place, summing over its last axis if `summed`."""
        if summed:
            other = other.select(lambda part, _: np.einsum("...k->...", part))
        with np.errstate(invalid="ignore", over="ignore"):
            # Subtracting a term that overflowed must not pass for a good score.
            self.value += other.value if sign > 0 else 0 * other.value - other.value
            if self.error is not None and self.evaluations is not None:
                self.error += other.error
                self.evaluations += other.evaluations

    def finish(self, flags: int, settings: Settings, method: str) -> "Floats | Result":
        if flags & bindings.NOT_CONVERGED:
            warn_not_converged(settings)
        if self.error is None or self.evaluations is None:
            return self.value[()]
        return result(self.value, self.error, self.evaluations, method)


def warn_not_converged(settings: Settings) -> None:
    warn(
        f"some scores did not reach the tolerance rtol={settings.rtol:g}; full_output=True "
        "gives the error of each",
        AccuracyWarning,
    )
