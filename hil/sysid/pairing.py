"""Pairing each segment of a run with the approved run's segment that made a like motion.

What a model lacks depends on the motion. Between unlike motions it adds to the scatter, and within a pair
it cancels, as in a paired t test.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from hil.stats import FEWEST_EPISODES, Values
from hil.sysid.core.least_squares import Information
from hil.sysid.core.parameters import ParameterSet
from hil.sysid.hypotheses import HypothesisSizes
from hil.sysid.model_error import NullModel

_TIGHTER = 0.7  # the pairs' scatter over the segments' own, below which the motions are taken to repeat


def pair_segments(
    parameters: ParameterSet, segments: Sequence[Information], null_model: NullModel
) -> list[Information]:
    """Return each segment's partner in the approved run, by the assignment that best matches excitation.

    The list is empty unless the pairs agree clearly better than the segments do.
    """
    if not FEWEST_EPISODES <= len(segments) <= len(null_model.segments):
        return []
    excitation = np.array([_excitation(parameters, segment) for segment in segments])
    approved = np.array([_excitation(parameters, segment) for segment in null_model.segments])
    _, matches = linear_sum_assignment(np.abs(excitation[:, None] - approved).sum(-1))
    partners = [null_model.segments[index] for index in matches]

    paired = mean_estimates(parameters, segments, partners, null_model.centre, null_model.covariance)
    unpaired = mean_estimates(parameters, segments, [], null_model.centre, null_model.covariance)
    has_scatter = np.minimum(paired.count, unpaired.count) >= 2
    if not has_scatter.any():
        return []
    ratio = np.median(paired.spread[has_scatter] / unpaired.spread[has_scatter].clip(min=1e-30))
    # A difference of two independent segments would scatter sqrt(2) times as much as one.
    return partners if ratio < _TIGHTER * 2**0.5 else []


def mean_estimates(
    parameters: ParameterSet,
    segments: Sequence[Information],
    partners: Sequence[Information],
    centre: Values,
    covariance: Values,
) -> HypothesisSizes:
    """Average `HypothesisSizes.of` over the segments, each less its partner's if there are `partners`."""
    estimates = [HypothesisSizes.of(parameters, segment, centre, covariance) for segment in segments]
    if not partners:
        return HypothesisSizes.mean(estimates)
    differences = []
    for new, partner in zip(estimates, partners, strict=True):
        old = HypothesisSizes.of(parameters, partner, centre, covariance)
        weight = 2 / (1 / new.weight + 1 / old.weight)
        noise_std = np.hypot(new.noise_std, old.noise_std)
        differences.append(replace(new, size=new.size - old.size, weight=weight, noise_std=noise_std))
    return HypothesisSizes.mean(differences)


def change_since(
    parameters: ParameterSet,
    segments: Sequence[Information],
    approved: Sequence[Information],
    centre: Values,
    covariance: Values,
) -> HypothesisSizes:
    """Return the mean estimates of these segments, less those of any `approved` ones that are not paired.

    The approved run's own are not zero. Its fit stops at bounds, and follows its most telling motion.
    """
    new = mean_estimates(parameters, segments, [], centre, covariance)
    if not approved:
        return new
    old = mean_estimates(parameters, approved, [], centre, covariance)
    return replace(new, size=new.size - old.size)


def _excitation(parameters: ParameterSet, segment: Information) -> Values:
    """Return how much a motion shows of each parameter, on a logarithmic scale."""
    return np.log1p(segment.matrix.diagonal() * parameters.scale**2)
