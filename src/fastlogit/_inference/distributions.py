"""The normal and χ² distributions, accurate far into the tail, without SciPy."""

from __future__ import annotations

from math import erfc, exp, fsum, inf, lgamma, log, nan, sqrt

import numpy as np

from fastlogit._typing import Floats


def normal_p_values(z: Floats) -> Floats:
    """Two-sided."""
    return np.array([erfc(abs(each) / sqrt(2)) for each in z.ravel().tolist()]).reshape(z.shape)


def normal_limit(level: float) -> float:
    """The z within which, on either side, this share of the distribution lies."""
    from statistics import NormalDist

    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return -NormalDist().inv_cdf((1 - float(level)) / 2)


def chi2_p_value(statistic: float, df: int) -> float:
    """The upper tail. For whole degrees of freedom it is a finite sum of positive terms."""
    if statistic != statistic or df < 1:
        return nan
    half = statistic / 2
    if not 0 < half < inf:
        return float(half <= 0)
    powers = (df / 2 - count for count in range(1, df // 2 + 1))
    total = fsum(exp(power * log(half) - half - lgamma(power + 1)) for power in powers)
    return min(1.0, total + (erfc(sqrt(half)) if df % 2 else 0.0))
