"""Ranking one robot among the simulated ones, on every statistic at once."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim_train.learning.advantages import MAD_TO_STD

Values = NDArray[np.floating[Any]]

FALSE_ALARMS = 0.02  # the share of simulated robots that score above the threshold
_TAIL, _TAIL_TO_STD = 0.01, 1 / 2.326


@dataclass(frozen=True)
class Ranking:
    scores: Values  # signed, one a statistic, in robust standard deviations
    threshold: float
    baseline_scores: Values  # each simulated robot's largest score among the others

    @property
    def score(self) -> float:
        return float(np.abs(self.scores).max())

    @property
    def outside(self) -> NDArray[np.bool_]:
        return ~(np.abs(self.scores) <= self.threshold)  # NaN is never a pass


def rank(robot: Values, baseline: Values, floors: Values) -> Ranking:
    """`baseline` is (robots, statistics). A statistic's spread is never taken as less than its floor.

    Separate tests at 2% would add up to many false alarms, so only the largest score is tested.
    """
    left_out = np.array(
        [
            np.abs(_standardise(row, np.delete(baseline, index, 0), floors)).max()
            for index, row in enumerate(baseline)
        ]
    )
    place = min(len(baseline), math.ceil((1 - FALSE_ALARMS) * (len(baseline) + 1)))
    return Ranking(_standardise(robot, baseline, floors), float(np.sort(left_out)[place - 1]), left_out)


def _standardise(robot: Values, others: Values, floors: Values) -> Values:
    """By the median and the MAD, widened on a side with a long tail.

    Otherwise one long-tailed statistic would set the threshold, and blind all the rest.
    """
    low, median, high = np.quantile(others, (_TAIL, 0.5, 1 - _TAIL), axis=0)
    tail = np.where(robot < median, median - low, high - median) * _TAIL_TO_STD
    return (robot - median) / np.maximum.reduce([robust_spread(others), tail, floors])


def robust_spread(values: Values) -> Values:
    """A standard deviation along the first axis, from the MAD."""
    return np.median(np.abs(values - np.median(values, axis=0)), axis=0) * MAD_TO_STD
