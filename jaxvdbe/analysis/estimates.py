"""Statistics of samples along the last axis. NaN marks a missing value."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxvdbe.core.checks import finite_number


class Estimate(NamedTuple):
    """A mean with Student's t interval. With one value there is no error and no interval."""

    n: Any
    mean: Any
    se: Any
    low: Any
    high: Any

    @property
    def p_value(self) -> Any:
        """Two-sided, against a true mean of 0. Values that are all 0 give 1."""
        with np.errstate(divide="ignore", invalid="ignore"):
            t = np.where((self.mean == 0) & (self.se == 0), 0, self.mean / self.se)
        return 2 * special.stdtr(self.n - 1, -abs(t))


def with_interval(n: Any, mean: Any, se: Any, confidence: float = 0.95) -> Estimate:
    confidence = finite_number("confidence", confidence, least=0.01, most=1 - 1e-15)
    half = se * special.stdtrit(n - 1, (1 + confidence) / 2)
    return Estimate(n, mean, se, mean - half, mean + half)


def estimate(samples: Any, confidence: float = 0.95) -> Estimate:
    """The mean, its standard error and its interval.

    >>> found = estimate([0, 0, 0, 100, 100])
    >>> print(f"{found.mean:.0f} ± {found.se:.2f}")
    40 ± 24.49
    """
    samples = np.asarray(samples, float)
    present = np.isfinite(samples)
    # Measured from one of them, equal values have a spread of exactly 0.
    origin = np.take_along_axis(samples, present.argmax(-1)[..., None], -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        n, shifted = present.sum(-1), samples - origin
        centre = shifted.sum(-1, where=present) / n
        se = np.sqrt(((shifted - centre[..., None]) ** 2).sum(-1, where=present) / (n - 1) / n)
    return with_interval(n, origin[..., 0] + centre, np.where(n > 1, se, np.nan)[()], confidence)


def interquartile_mean(samples: np.ndarray) -> np.ndarray:
    """The mean without the lowest and the highest quarter, rounded down, of the values."""
    n = np.isfinite(samples).sum(-1, keepdims=True)
    rank = np.arange(samples.shape[-1])
    middle = (rank >= n // 4) & (rank < n - n // 4)
    with np.errstate(invalid="ignore"):
        return np.sort(samples).sum(-1, where=middle) / middle.sum(-1)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment, which bounds the chance of any false finding among many tests."""
    order, tests = np.argsort(p_values), np.isfinite(p_values).sum()
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * (tests - np.arange(len(order))))
    return np.minimum(adjusted, 1)
