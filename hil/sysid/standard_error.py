"""Standard errors for the t tests of fault isolation, from the scatter between segments or robots."""

from collections.abc import Sequence

import numpy as np

from firmware_bridge.robot.spec import Scatter
from hil.stats import Values
from hil.sysid.hypotheses import HypothesisSizes

_PRIOR_DF = 8.0  # degrees of freedom that each estimate borrows from the others


def two_sample_error(
    spread: Values, count: Values, resolution: Values, healthy: Sequence[Scatter], *, moderate: bool = False
) -> tuple[Values, Values]:
    """Return the standard error of this run's mean less the healthy one, and its degrees of freedom.

    With n samples of standard deviation s here, and m of standard deviation h on the healthy robot:

        error^2 = ((n - 1) s^2 + (m - 1) h^2) / (n + m - 2) (1 / n + 1 / m)

    Args:
        spread: s, for each estimate.
        count: n.
        resolution: How finely the motion resolves each estimate: its least-squares error, `noise_std`.
            Where it is larger than the healthy robot's, h grows in proportion.
        healthy: Holds h as `std`, and m as `parts`.
            Where it was never measured, there are no degrees of freedom.
        moderate: Whether to shrink the variances towards each other.
    """
    table = np.array([(scatter.std, scatter.resolution, scatter.parts) for scatter in healthy])
    healthy_std, healthy_resolution, healthy_count = table.T
    growth = np.maximum(1, resolution / healthy_resolution.clip(min=1e-30))
    own_df = (count - 1).clip(min=0)
    healthy_df = (healthy_count - 1).clip(min=0)
    squares = own_df * spread**2 + healthy_df * np.square(healthy_std * growth)
    df = own_df + healthy_df
    if moderate:
        squares, df = _moderated(squares, df, np.square(healthy_resolution * growth), least_factor=1.0)
    variance = squares / df.clip(min=1e-30) * (1 / count + 1 / healthy_count.clip(min=1))
    return np.sqrt(variance), df * (healthy_count > 0)


def paired_error(mean: HypothesisSizes) -> tuple[Values, Values]:
    """Return the standard error of a mean of paired differences, and its degrees of freedom.

    The differences may well scatter less than their `noise_std` suggests, since the model's errors cancel.
    """
    df = (mean.count - 1).clip(min=0)
    squares, df = _moderated(df * mean.spread**2, df, mean.noise_std**2, least_factor=0.0)
    return np.sqrt(squares / df.clip(min=1e-30) / mean.count), df


def _moderated(squares: Values, df: Values, expected: Values, least_factor: float) -> tuple[Values, Values]:
    """Add a prior to each sum of squares and to its degrees of freedom, as a moderated t test does.

    A few episodes say little of one estimate's variance. So its prior is the `expected` variance, times the
    median factor by which all the estimates exceed theirs.
    """
    is_measured = df >= 1
    if not is_measured.any():
        return squares, df
    factors = squares[is_measured] / (df * expected)[is_measured].clip(min=1e-300)
    factor = max(least_factor, np.median(factors))
    return squares + _PRIOR_DF * factor * expected, df + _PRIOR_DF
