"""What a fit of the motion says, in the words and units of `--fault`."""

from dataclasses import dataclass

import numpy as np

from hil.diagnosis.cause import UNEXPLAINED, Cause, Estimate, with_model_in_doubt
from hil.diagnosis.hypothesis_tests import HypothesisTest, JointResidual
from hil.diagnosis.isolation import FaultIsolation
from hil.faults.catalogue import FAULT_BY_PARAMETER, KINDS
from hil.stats import LARGEST_EXPONENT, Values
from hil.sysid.core.parameters import is_factor
from hil.sysid.hypotheses import Hypothesis

_NOUNS = {
    "kd": "damping gain",
    "motor_speed": "no-load speed",
    "load_friction": "friction under load",
    "rate_limit": "rate limit",
    "acceleration_limit": "acceleration limit",
    "centre_x": "centre of mass along x",
    "centre_y": "centre of mass along y",
    "centre_z": "centre of mass along z",
}
# In units of `ParameterSet.scale`.
_WIDEST_INTERVAL = 3  # a half-width past which an estimate says nothing
_LARGEST_DETECTABLE = 10  # a sensitivity past which no real fault would show


@dataclass(frozen=True)
class FitFindings:
    """The result of fault isolation, as causes and estimates."""

    isolation: FaultIsolation
    reference_name: str  # what the robot was compared with, for sentences
    healthy_values: Values  # of that robot's parameters
    since_approved: bool

    @property
    def _relative(self) -> bool:
        """Whether sizes are relative to a fit of the same robot: an approved run's, or a fitted file's."""
        return self.isolation.null_model.by_segments

    def causes(self) -> list[Cause]:
        """Return the faults, likeliest first. With too large a residual, they are marked unconfirmed."""
        causes = [self._cause(fault) for fault in self.isolation.faults]
        large = [joint for joint in self.isolation.joint_residuals if joint.is_fault]
        if not large:
            return causes
        worst = max(large, key=lambda joint: joint.residual / joint.threshold)
        return with_model_in_doubt(causes, self._unexplained(worst))

    def estimates(self) -> list[Estimate]:
        """Return each part's quantities that the motion says anything of, relative to the nominal robot."""
        scale = self.isolation.fit.parameters.scale
        estimates = []
        for estimate in self.isolation.estimates:
            hypothesis = estimate.hypothesis
            is_resolved = estimate.half_width < _WIDEST_INTERVAL * scale[hypothesis.indices[0]]
            if len(hypothesis.indices) == 1 and is_resolved:
                size, low, high = self._sizes(hypothesis, estimate.size_and_interval, from_centre=False)
                kind = FAULT_BY_PARAMETER.get(hypothesis.kind, hypothesis.kind)
                estimates.append(Estimate(kind, hypothesis.part, size, low, high, self._slides(hypothesis)))
        return estimates

    def sensitivity(self) -> list[Estimate]:
        """Return the smallest fault of each kind, on each joint, that would have shown.

        An entry has no size where no fault would.
        """
        fit = self.isolation.fit
        smallest = []
        for estimate in self.isolation.initial_estimates:
            hypothesis = estimate.hypothesis
            is_timed = hypothesis.kind == "delay" and fit.trajectory.delay is not None
            if hypothesis.kind not in FAULT_BY_PARAMETER or len(hypothesis.indices) > 1 or is_timed:
                continue
            size = None
            if estimate.detectable < _LARGEST_DETECTABLE * fit.parameters.scale[hypothesis.indices[0]]:
                worse = -estimate.detectable if is_factor(hypothesis.kind) else estimate.detectable
                (size,) = self._sizes(hypothesis, np.array([worse]), self._relative)
            kind = FAULT_BY_PARAMETER[hypothesis.kind]
            smallest.append(Estimate(kind, hypothesis.part, size, sliding=self._slides(hypothesis)))
        return smallest

    def _cause(self, fault: HypothesisTest) -> Cause:
        hypothesis = fault.hypothesis
        kind = FAULT_BY_PARAMETER.get(hypothesis.kind, hypothesis.kind)
        size, low, high = self._sizes(hypothesis, fault.size_and_interval, self._relative)
        support = (
            f"{abs(fault.size) / fault.threshold:.1f} times as far from {self.reference_name} as a healthy "
            f"robot may be, over {self.isolation.fit.trajectory.seconds:.3g} s of motion"
        )
        if kind not in KINDS or (kind == "friction" and size < 0):
            noun = _NOUNS.get(kind, kind)
            way = "higher" if fault.size > 0 else "lower"
            part = hypothesis.part or "every part"
            text = f"The motion is best fitted by a {way} {noun} of {part}: {support}."
            return Cause(UNEXPLAINED, evidence=text)
        evidence = f"The fit lies {support}."
        if not fault.is_fault:
            evidence = f"Without it, far more of the forces are unexplained than for {self.reference_name}."
        cause = Cause(kind, joint=hypothesis.part, evidence=evidence, sliding=self._slides(hypothesis))
        return cause.sized(size, low, high)

    def _unexplained(self, worst: JointResidual) -> Cause:
        text = (
            f"The best fit still misses {worst.residual:.1%} of the forces on {worst.joint}, "
            f"against {worst.healthy:.1%} for {self.reference_name}."
        )
        return Cause(UNEXPLAINED, evidence=text)

    def _sizes(self, hypothesis: Hypothesis, departures: Values, from_centre: bool) -> list[float]:
        """Convert departures from the null model's centre to the units of `--fault`.

        By kind, that is a ratio to a reference value or a difference from it. The reference is the healthy
        robot's value if `from_centre`, and otherwise the nominal one. A motor's lag has no reference: its
        size is the time constant itself.
        """
        parameters = self.isolation.fit.parameters
        kind = hypothesis.kind
        indices = list(hypothesis.indices)
        centre = self.isolation.null_model.unbiased_centre[indices].mean()
        internal_reference = centre if from_centre else parameters.nominal[indices].mean()
        reference = parameters.physical(kind, np.array(internal_reference))
        highest = LARGEST_EXPONENT if is_factor(kind) else None
        values = parameters.physical(
            kind, (centre + departures).clip(parameters.lower_bound[indices[0]], highest)
        )
        if kind != "motor_lag":
            values = values / reference if is_factor(kind) else values - reference
        if from_centre:
            values = values / self._force_scale(hypothesis)
        return values.tolist()

    def _force_scale(self, hypothesis: Hypothesis) -> float:
        """For a friction, return the torque that its healthy motor gives for each N m commanded. Else 1.

        Motion shows only ratios of forces, so a change of friction is given in its motor's commanded N m.
        """
        parameters = self.isolation.fit.parameters
        driven = parameters.model.scene.robot.actuated
        columns = [driven.index(name) for name in driven if hypothesis.part in (name, None)]
        if hypothesis.kind != "friction" or not columns:
            return 1.0
        approved = parameters.by_kind(self.isolation.null_model.unbiased_centre)
        nominal = parameters.by_kind(parameters.nominal)
        gains = [approved[kind] / nominal[kind] for kind in ("motor_strength", "kp")]
        return float(np.prod(gains, axis=0)[columns].mean())

    def _slides(self, hypothesis: Hypothesis) -> bool:
        return hypothesis.part in self.isolation.fit.parameters.model.sliding_joints
