"""The test of each possible fault in one fit, against a healthy robot's range and the fit's own error.

A hypothesis is one possible fault, such as more friction in the knee: see `hil.sysid.hypotheses`.
Sizes are in the units of the `ParameterSet`, from the null model's centre.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.robot.spec import Scatter
from hil.faults.catalogue import FAULT_BY_PARAMETER
from hil.stats import (
    FALSE_ALARMS,
    LARGEST_EXPONENT,
    NOTABLE,
    OUTLIER,
    OUTSIDE_THE_INTERVAL,
    Values,
    upper_quantile,
)
from hil.sysid.core.least_squares import Information, Prior
from hil.sysid.hypotheses import Hypothesis, HypothesisSizes, directions_of, hypotheses_of
from hil.sysid.inverse_dynamics.excitation import poorly_excited
from hil.sysid.inverse_dynamics.fit import Fit
from hil.sysid.model_error import RESIDUAL, NullModel, residual_names
from hil.sysid.pairing import change_since, mean_estimates, pair_segments
from hil.sysid.standard_error import paired_error, two_sample_error

# A parameter that no `--fault` changes, such as an inertia, is a less likely culprit. Its share of the false
# alarms, and its prior odds, are this times those of a parameter in the catalogue of faults.
_UNCATALOGUED = 0.1
_UNCATALOGUED_THRESHOLDS = 2  # how many times over such a quantity must pass its threshold
_FREED_RANGE = 10  # how far a freed hypothesis may range, in units of a large fault
_NEAR_TIE = 0.1  # the share taken off the log Bayes factor of each hypothesis that `_loses_a_tie`
_LESS_IS_HARMLESS = ("delay", "motor_lag", "backlash")


@dataclass(frozen=True)
class HypothesisTest:
    """One hypothesis's size, and its test."""

    hypothesis: Hypothesis
    size: float
    half_width: float  # of its 90% interval
    threshold: float  # that a healthy robot's size seldom passes
    detectable: float  # the size of a fault that would pass it nine times in ten
    log_odds: float  # of this fault against none, given the motion
    is_hinted_at: bool  # the odds favour it, or it is large, whether or not it passes its threshold

    @property
    def size_and_interval(self) -> Values:
        """The size, and the low and high ends of its interval."""
        return self.size + self.half_width * np.array([0, -1, 1])

    @property
    def is_catalogued(self) -> bool:
        """Whether the catalogue has such a fault. It has none for less friction."""
        kind = self.hypothesis.kind
        return kind in FAULT_BY_PARAMETER and not (kind == "friction" and self.size < 0)

    @property
    def is_harmless(self) -> bool:
        """Whether it lies in a direction that can do no harm, however far."""
        return self.size < 0 and self.hypothesis.kind in _LESS_IS_HARMLESS

    @property
    def is_suspect(self) -> bool:
        """Whether it is a fault, or may prove to be one on a fit of its own."""
        return self.is_fault or (self.is_hinted_at and self.is_catalogued and not self.is_harmless)

    @property
    def is_fault(self) -> bool:
        """Whether it passes its threshold, in a direction that can do harm."""
        if self.is_harmless:
            return False
        if self.is_catalogued:
            return abs(self.size) > self.threshold
        # There are many quantities with no fault's name, and a few odd windows can move one of them far.
        return self.log_odds > 0 and abs(self.size) > _UNCATALOGUED_THRESHOLDS * self.threshold


@dataclass(frozen=True)
class JointResidual:
    """A joint's residual, which no value of the parameters removes."""

    joint: str
    residual: float  # as a share of the forces on it
    healthy: float
    threshold: float

    @property
    def growth(self) -> float:
        """Its ratio to a healthy robot's."""
        return self.residual / self.healthy

    @property
    def is_fault(self) -> bool:
        """Whether it is far larger than on a healthy robot."""
        return self.residual > self.threshold


class HypothesisTests:
    """Tests on the linearisation of one fit. They are exact only near that fit's values.

    A *freed* hypothesis may have almost any size, so that the others are no longer blamed for it.
    Hypotheses are given by their rows in `hypotheses_of`.
    """

    def __init__(self, fit: Fit, null_model: NullModel) -> None:
        self.fit = fit
        self.null_model = null_model
        self._parameters = parameters = fit.parameters
        self._hypotheses = hypotheses_of(parameters)
        self._directions = directions_of(parameters)
        self._large_fault = self._by_hypothesis(np.maximum(parameters.scale, OUTLIER * null_model.half_width))
        unexcited = poorly_excited(parameters, fit.trajectory, null_model.noise_level)
        self._is_excited = np.array([hypothesis.part not in unexcited for hypothesis in self._hypotheses])

        every_window = np.ones(len(fit.trajectory.piece), bool)
        self._segments = fit.linear.segments() if null_model.by_segments else [every_window]
        self._information = [self._information_in(windows) for windows in self._segments]
        self._partners = pair_segments(parameters, self._information, null_model)

        kinds = [hypothesis.kind for hypothesis in self._hypotheses]
        rates = false_alarm_rates(kinds + [RESIDUAL] * len(residual_names(parameters)))
        self._rates, self._residual_rates = np.split(rates, [len(kinds)])
        self._tested: dict[tuple[int, ...], list[HypothesisTest]] = {}  # by the rows that were freed

    def prior(self, freed: list[int]) -> Prior:
        """Return the prior for a fit of a robot that is healthy, but for the hypotheses in these rows."""
        return self.null_model.prior().widened(self._freed_ranges(freed))

    def _freed_ranges(self, freed: list[int]) -> Values:
        return self._directions[freed] * _FREED_RANGE * self._large_fault[freed, None]

    def _information_in(self, windows: NDArray[np.bool_]) -> Information:
        """Return these windows' information, as if the recording were no longer than the null model's were.

        A longer recording has less noise, but no less of the model's error.
        """
        share = min(1.0, self.null_model.information_seconds / self.fit.trajectory.seconds)
        information = self.fit.linear.information(windows)
        return Information(information.matrix * share, information.vector * share)

    def test(self, freed: list[int]) -> list[HypothesisTest]:
        """Estimate and test every hypothesis, with those in these rows freed."""
        key = tuple(freed)
        if key not in self._tested:
            self._tested[key] = self._test(freed)
        return list(self._tested[key])

    def _test(self, freed: list[int]) -> list[HypothesisTest]:
        freed_ranges = self._freed_ranges(freed)
        covariance = self.null_model.covariance + freed_ranges.T @ freed_ranges
        centre = self.null_model.centre
        if self._partners:
            mean = mean_estimates(self._parameters, self._information, self._partners, centre, covariance)
        else:
            approved = self.null_model.segments
            mean = change_since(self._parameters, self._information, approved, centre, covariance)
        size = np.maximum(mean.size, self._lowest_sizes())

        signal_to_noise = mean.weight * self._large_fault**2  # squared, of a large fault
        error, df = self._standard_error(mean)
        is_identifiable = self._is_excited & (signal_to_noise > NOTABLE**2)
        error = np.where(is_identifiable, error, np.inf)
        half_width, threshold, detectable = self._limits(mean, freed_ranges, error, df)
        log_odds = self._log_odds(mean, size, signal_to_noise)
        # Until a large fault is fitted it passes for noise, which weakens its own test.
        is_large = np.abs(size) > np.maximum(self._large_fault, OUTLIER / np.sqrt(mean.weight))
        is_likely = log_odds > 0
        if not self.null_model.by_segments:
            # The sampled robots' error was measured with nothing freed. Freed, a slight size grows on noise.
            is_likely &= np.abs(size) > threshold / 2
        is_hinted_at = self._is_excited & (is_likely | is_large)
        columns = (size, half_width, threshold, detectable, log_odds, is_hinted_at)
        rows = zip(self._hypotheses, *(column.tolist() for column in columns), strict=True)
        return [HypothesisTest(*row) for row in rows]

    def _lowest_sizes(self) -> Values:
        """Return the sizes at the parameters' bounds: friction cannot be negative, whatever the error."""
        to_bound = self._parameters.lower_bound - self.null_model.unbiased_centre
        return np.minimum([to_bound[list(hypothesis.indices)].max() for hypothesis in self._hypotheses], 0)

    def _standard_error(self, mean: HypothesisSizes) -> tuple[Values, Values]:
        """Return each size's standard error, and its degrees of freedom."""
        if self._partners:
            return paired_error(mean)
        scatter = [self.null_model.scatter.get(hypothesis.name, Scatter()) for hypothesis in self._hypotheses]
        moderate = self.null_model.by_segments
        return two_sample_error(mean.spread, mean.count, mean.noise_std, scatter, moderate=moderate)

    def _limits(
        self, mean: HypothesisSizes, freed_ranges: Values, error: Values, df: Values
    ) -> tuple[Values, Values, Values]:
        """Return the half-width of each interval, each threshold and each detectable size.

        A healthy robot's parameters each lie anywhere in their range, and each leaks into the estimate of
        a size. So that estimate is a sum of uniform terms, one a parameter, plus the fit's own error.
        """
        ranges = mean.leakage @ np.c_[np.diag(self.null_model.half_width), freed_ranges.T]
        # A hypothesis's own range is part of its true size, and so no error of its estimate.
        is_another = np.pad(1 - self._directions, ((0, 0), (0, len(freed_ranges))), constant_values=1)
        half_width = upper_quantile(ranges * is_another, error, df, OUTSIDE_THE_INTERVAL / 2)
        # A change must be more than chance, and its whole interval must lie past what does not matter.
        by_chance = upper_quantile(ranges, error, df, self._rates / 2)
        threshold = np.maximum(by_chance, self._by_hypothesis(self.null_model.smallest) + half_width)
        detectable = threshold + upper_quantile(ranges, error, df, OUTSIDE_THE_INTERVAL)
        return half_width, threshold, detectable

    def _log_odds(self, mean: HypothesisSizes, size: Values, signal_to_noise: Values) -> Values:
        """Return each fault's log posterior odds. Its share of the false alarms serves as its prior odds.

        With a normal prior as wide as a large fault, and a squared signal-to-noise ratio s:

            log factor = (chi^2 s / (1 + s) - log(1 + s)) / 2

        chi^2 is how much the fit improves at `size`, which a bound may hold short of the best.
        """
        chi_squared = mean.weight * size * (2 * mean.size - size)
        log_factor = (chi_squared * signal_to_noise / (1 + signal_to_noise) - np.log1p(signal_to_noise)) / 2
        log_factor *= [1 - _NEAR_TIE * self._loses_a_tie(hypothesis) for hypothesis in self._hypotheses]
        return log_factor + np.log(self._rates)

    def _loses_a_tie(self, hypothesis: Hypothesis) -> bool:
        """Return whether this hypothesis should give way to another that fits about as well.

        The model's error grows with the fault, so a small lead proves little. A fault in the catalogue then
        beats one that is not, and a fault on one joint beats one on all.

        Below its torque limit, a weak servo looks like one with a low gain. Low gain is commoner, so it wins.
        """
        motor = self._parameters.model.scene.robot.actuators.get(str(hypothesis.part))
        weak_servo = hypothesis.kind == "motor_strength" and motor is not None and motor.kind == "servo"
        return hypothesis.kind not in FAULT_BY_PARAMETER or len(hypothesis.indices) > 1 or weak_servo

    def _by_hypothesis(self, values: Values) -> Values:
        """Average a value of each parameter over those that each hypothesis moves."""
        return self._directions @ values / self._directions.sum(1)

    def test_residuals(self, faults: Sequence[HypothesisTest]) -> list[JointResidual]:
        """Give the logarithm of each joint's residual a one-sided t test against the healthy robot's."""
        joints = self._parameters.model.scene.robot.joints
        scatter = [self.null_model.scatter.get(name, Scatter()) for name in residual_names(self._parameters)]
        logarithms = np.log([self.fit.misfit.by_joint(windows) for windows in self._segments])
        spread = logarithms.std(0, ddof=min(1, len(logarithms) - 1))
        count = np.full(len(joints), len(logarithms))
        error, df = two_sample_error(spread, count, np.zeros(len(joints)), scatter)
        by_chance = upper_quantile(np.zeros((len(joints), 1)), error, df, self._residual_rates)
        healthy = np.array([joint.centre for joint in scatter])
        limit = healthy + np.maximum(by_chance, self.null_model.residual_allowed)
        limit = limit + [_lost_force(name, faults) for name in joints]
        rows = np.exp(np.array([logarithms.mean(0), healthy, limit.clip(max=LARGEST_EXPONENT)])).T.tolist()
        return [JointResidual(name, *row) for name, row in zip(joints, rows, strict=True)]


def _lost_force(joint: str, faults: Sequence[HypothesisTest]) -> float:
    """Return the logarithm of the factor by which these faults weaken this joint's motor.

    A residual is a share of the forces. So with a weak motor, the same noise is a larger residual.
    """
    return sum(
        max(0.0, -fault.size)
        for fault in faults
        if fault.hypothesis.kind in ("kp", "motor_strength") and fault.hypothesis.part in (joint, None)
    )


def false_alarm_rates(kinds: Sequence[str]) -> Values:
    """Split the budget among tests of these kinds. A kind has one share however many its parts."""
    counts = Counter(kinds)
    shares = {kind: 1.0 if kind in (*FAULT_BY_PARAMETER, RESIDUAL) else _UNCATALOGUED for kind in counts}
    test_shares = np.array([shares[kind] / counts[kind] for kind in kinds])
    return FALSE_ALARMS["motion"] * test_shares / sum(shares.values())
