"""The statistics that the whole gate shares: its budget of false alarms, robust scores and quantiles."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from sim_train.learning.advantages import MAD_TO_STD as MAD_TO_STD

Values = NDArray[np.floating[Any]]

# The false-alarm rate of each family of tests: the share of healthy robots that it calls drifted. 3% in all.
FALSE_ALARMS = {"episode_statistics": 0.01, "motion": 0.015, "sensors": 0.005}
OUTSIDE_THE_INTERVAL = 0.1  # every interval is 90%
Z_90 = float(stats.norm.isf(OUTSIDE_THE_INTERVAL / 2))  # an interval's half-width, as a z-score
NOTABLE = 2.0  # standard deviations, within which a value tells nothing
ABOVE_NOISE = 4.0  # times a sensor's noise: noise alone does not move a reading this far
SMALLEST_NOISE = 1e-4  # rad or m, for a sensor that declares none
OUTLIER = 3.0  # robust standard deviations, past which a value is an outlier
REWEIGHTINGS = 4  # rounds in which a robust estimate settles
LARGEST_EXPONENT = 50  # keeps exp() finite
FEWEST_EPISODES = 3  # fewer do not show how episodes scatter
_TAIL = FALSE_ALARMS["episode_statistics"]  # `spread_by_side` measures each tail at this quantile
_TAIL_TO_STD = 1 / stats.norm.isf(_TAIL)
_SADDLEPOINT_BRACKET = (0.1, 1e4)  # the bisection's range for t, in a sum that has a variance of 1
_BISECTIONS = 24  # of that range


@dataclass(frozen=True)
class Scores:
    """A robot's statistics as robust z-scores within a population of simulated robots."""

    scores: Values  # signed, one for each statistic, in robust standard deviations
    threshold: float  # that a healthy robot's largest score seldom passes
    population_scores: Values  # each simulated robot's largest score against the others

    @property
    def score(self) -> float:
        """The largest absolute score, which is the test statistic."""
        return float(np.abs(self.scores).max())

    @property
    def outside(self) -> NDArray[np.bool_]:
        """Whether each statistic is past the threshold. One that is NaN always is."""
        return ~(np.abs(self.scores) <= self.threshold)


def score_against(
    robot: Values, population: Values, least_stds: Values, errors: Values | float = 0.0
) -> Scores:
    """Score a robot against a population, and set the threshold by leaving out one robot at a time.

    Separate tests would add up to many false alarms, so only the largest score is tested.

    Args:
        robot: Its statistics, (statistics,).
        population: The simulated robots', (robots, statistics).
        least_stds: The smallest standard deviation to assume for each statistic.
        errors: (2, statistics): standard deviations, below and above the median, of unmodelled effects,
            such as backlash, which the robot may have and the population lacks.
    """
    left_out = np.zeros(len(population))
    for index, row in enumerate(population):
        others = np.delete(population, index, 0)
        left_out[index] = np.abs(_standardise(row, others, least_stds)).max()
    order = min(len(population), math.ceil((1 - FALSE_ALARMS["episode_statistics"]) * (len(population) + 1)))
    empirical = np.sort(left_out)[order - 1]
    # If the simulated robots hardly differ, that threshold is near 0, and `errors` alone would pass it.
    # So it is never less than the threshold for normal scores.
    bonferroni = stats.norm.isf(FALSE_ALARMS["episode_statistics"] / 2 / len(robot))
    threshold = float(max(empirical, bonferroni))
    return Scores(_standardise(robot, population, least_stds, errors), threshold, left_out)


def _standardise(robot: Values, others: Values, least_stds: Values, errors: Values | float = 0.0) -> Values:
    """Return robust z-scores: (robot - median) / hypot(spread, error), on the robot's side."""
    median = np.median(others, axis=0)
    is_below = robot < median
    spread = np.maximum(np.where(is_below, *spread_by_side(others)), least_stds)
    error = np.where(is_below, *np.broadcast_to(errors, (2, len(robot))))
    return (robot - median) / np.hypot(spread, error)


def spread_by_side(values: Values) -> Values:
    """Return standard deviations below and above the median, (2, ...), along the first axis.

    Each is the larger of 1.48 MAD and the standard deviation that the 1% quantile on its side implies.
    Otherwise one long-tailed statistic would set the threshold, and blind all the rest.
    """
    low, median, high = np.quantile(values, (_TAIL, 0.5, 1 - _TAIL), axis=0)
    tails = np.array([median - low, high - median]) * _TAIL_TO_STD
    return np.maximum(robust_spread(values), tails)


def robust_spread(values: Values) -> Values:
    """Return a standard deviation along the first axis, from the median absolute deviation."""
    return np.median(np.abs(values - np.median(values, axis=0)), axis=0) * MAD_TO_STD


def weighted_median(values: Values, weights: Values) -> Values:
    """Return the weighted median of each column. Weights that are all zero count as equal."""
    return np.quantile(values, 0.5, axis=0, weights=weights + 1e-12, method="inverted_cdf")


def upper_quantile(half_widths: Values, error: Values, df: Values, probability: Values | float) -> Values:
    """Return the value that a sum of uniform terms and a Student's t error exceeds with this probability.

    Uniform terms are bounded, so a normal tail would be far too long. This is the saddlepoint
    approximation, with the t error replaced by the normal one that has the same quantile.

    Args:
        half_widths: Of the uniform terms, which are centred on 0, (rows, terms).
        error: The scale of the t error, (rows,).
        df: Its degrees of freedom. With fewer than 1 it was never measured, and the quantile is infinite.
        probability: Of the upper tail, for all rows or for each.
    """
    wanted_z = stats.norm.isf(probability)
    std = error * stats.t.isf(probability, np.maximum(df, 1e-3)) / wanted_z
    is_known = (df >= 1) & np.isfinite(std)
    std = np.where(is_known, std, 1)
    total_std = np.sqrt(np.square(half_widths).sum(1) / 3 + np.square(std)).clip(min=1e-30)
    half_widths = np.abs(half_widths) / total_std[:, None]
    variance = np.square(std / total_std)

    low, high = np.full((2, len(total_std)), np.log(_SADDLEPOINT_BRACKET)[:, None])
    for _ in range(_BISECTIONS):
        tilt = np.exp((low + high) / 2)
        quantile, z = _saddlepoint(half_widths, variance, tilt)
        is_too_far = z > wanted_z
        low = np.where(is_too_far, low, np.log(tilt))
        high = np.where(is_too_far, np.log(tilt), high)
    return np.where(is_known, quantile * total_std, np.inf)


def _saddlepoint(half_widths: Values, variance: Values, tilt: Values) -> tuple[Values, Values]:
    """Return the value s whose saddlepoint is t = `tilt`, and the normal z-score with the same tail.

    With half-widths a, the cumulant generating function and Barndorff-Nielsen's r* are:

        K(t) = sum(log(sinh(a t) / (a t))) + variance t^2 / 2
        s = K'(t),  r = sqrt(2 (t s - K(t))),  z = r + log(t sqrt(K''(t)) / r) / r
    """
    x = (half_widths * tilt[:, None]).clip(min=1e-2)  # a smaller term adds nothing but rounding errors
    decay = np.exp(-2 * x)
    cumulant = (x + np.log((1 - decay) / (2 * x))).sum(1) + variance * tilt**2 / 2
    value = (x * (1 + decay) / (1 - decay) - 1).sum(1) / tilt + variance * tilt
    curvature = (1 - 4 * x**2 * decay / (1 - decay) ** 2).sum(1) + variance * tilt**2  # t^2 K''(t)
    root = np.sqrt(2 * (tilt * value - cumulant).clip(min=1e-12))
    return value, root + np.log(np.sqrt(curvature) / root) / root


def share_interval(hits: int, count: int) -> tuple[float, float]:
    """Return Wilson's 90% interval for the share `hits / count`."""
    interval = stats.binomtest(hits, count).proportion_ci(1 - OUTSIDE_THE_INTERVAL, "wilson")
    return float(interval.low), float(interval.high)
