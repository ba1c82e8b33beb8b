"""Checks of the arguments that comparisons, calibration and their plots share."""

import numpy as np

from .arrays import Array, Floats, as_real
from .options import as_number


def as_level(value: object) -> float:
    level = as_number(value, "level")
    if not 0 < level < 1:
        raise ValueError(f"level must lie in (0, 1); got {level}")
    return level


def as_pit(value: object) -> Array:
    pit = np.atleast_1d(as_real(value, "pit"))
    if (pit < 0).any() or (pit > 1).any():
        raise ValueError("pit must lie in [0, 1]")
    return pit


def as_thresholds(value: object) -> Floats:
    thresholds = np.atleast_1d(as_real(value, "thresholds")).astype(float)
    if thresholds.ndim != 1 or np.isnan(thresholds).any():
        raise ValueError(f"thresholds must be one row with no NaN; got shape {thresholds.shape}")
    return thresholds
