"""Fault isolation: which few faults, fitted on an otherwise healthy robot, explain its motion."""

from dataclasses import dataclass

from hil.diagnosis.cause import MOST_FAULTS
from hil.diagnosis.hypothesis_tests import HypothesisTest, HypothesisTests
from hil.sysid.core.parameters import ParameterSet
from hil.sysid.inverse_dynamics.equations import Equations
from hil.sysid.inverse_dynamics.fit import fit_equations
from hil.sysid.inverse_dynamics.trajectory import Trajectory
from hil.sysid.model_error import WORSE_FIT, NullModel

_SUSPECTS = 3  # that are fitted, for each fault


@dataclass(frozen=True)
class _Explanation:
    """A fit with some hypotheses freed, and the test of the last of them."""

    freed: list[int]
    tests: HypothesisTests

    @property
    def estimates(self) -> list[HypothesisTest]:
        """Every hypothesis, with all but the last freed."""
        return self.tests.test(self.freed[:-1])

    @property
    def last(self) -> HypothesisTest:
        return self.estimates[self.freed[-1]]


class FaultIsolation:
    """Forward selection: take the likeliest hypothesis that stands out, free it, and test the rest again.

    The first fit is of a healthy robot. A large fault lies too far from it for one linear step, so each
    suspect gets a fit of its own, and is tested there.

    Attributes:
        fit: With the selected faults freed.
        faults: Those that were selected, likeliest first.
        estimates: Every hypothesis, each with the other selected faults freed.
        initial_estimates: Every hypothesis, with none freed.
        joint_residuals: Each joint's residual.
    """

    def __init__(self, parameters: ParameterSet, trajectory: Trajectory, null_model: NullModel) -> None:
        self.null_model = null_model
        equations = Equations(parameters, trajectory)
        healthy = HypothesisTests(fit_equations(equations, null_model.prior()), null_model)
        selected = _select(equations, healthy) or _select_by_residual(equations, healthy)
        tests = selected[-1].tests if selected else healthy
        self.initial_estimates = tests.test([])
        self.estimates, self.faults = _conclude(selected) if selected else (self.initial_estimates, [])
        self.fit = tests.fit
        self.joint_residuals = tests.test_residuals(self.faults)

    @property
    def has_large_residual(self) -> bool:
        """Whether some joint's residual stands out."""
        return any(joint.is_fault for joint in self.joint_residuals)

    @property
    def is_healthy(self) -> bool:
        """Whether the fit shows neither a fault nor a residual that stands out."""
        return not self.faults and not self.has_large_residual

    @property
    def is_above_suspicion(self) -> bool:
        """Whether it is healthy, and has no suspect either."""
        return self.is_healthy and not any(estimate.is_suspect for estimate in self.initial_estimates)

    @property
    def excess(self) -> float:
        """The largest ratio of a size to its threshold, or of a residual to twice the healthy one."""
        candidates = [
            estimate for estimate in self.initial_estimates if estimate.is_fault or estimate.is_catalogued
        ]
        sizes = [abs(estimate.size) / estimate.threshold for estimate in candidates]
        growths = [joint.growth / WORSE_FIT for joint in self.joint_residuals]
        return max(sizes + growths)


def _select(equations: Equations, tests: HypothesisTests) -> list[_Explanation]:
    """From a healthy robot's fit, free one more hypothesis while any stands out. Return each step."""
    selected: list[_Explanation] = []
    freed: list[int] = []
    while len(selected) < MOST_FAULTS:
        suspects = _suspects(tests.test(freed), freed)
        refits = [_refit(equations, tests, [*freed, row]) for row in suspects]
        standing_out = [refit for refit in refits if refit.last.is_fault]
        if not standing_out:
            break
        best = _likeliest(standing_out)
        selected.append(best)
        freed, tests = best.freed, best.tests
    return selected


def _select_by_residual(equations: Equations, healthy: HypothesisTests) -> list[_Explanation]:
    """Where a residual stands out and no size does, return the likeliest fault that removes it, if any does.

    The residual has already shown that something is wrong. So the fault's interval need only exclude 0.
    """
    before = healthy.test_residuals([])
    if not any(joint.is_fault for joint in before):
        return []
    estimates = healthy.test([])
    rows = [row for row, estimate in enumerate(estimates) if estimate.is_catalogued]
    refits = [_refit(equations, healthy, [row]) for row in _likeliest_rows(estimates, rows)]
    best = _likeliest(refits)
    fault = best.last
    after = best.tests.test_residuals([])
    is_removed = all(new.residual < old.threshold for old, new in zip(before, after, strict=True))
    is_shown = fault.log_odds > 0 and abs(fault.size) > fault.half_width
    return [best] if is_removed and is_shown and fault.is_catalogued and not fault.is_harmless else []


def _conclude(selected: list[_Explanation]) -> tuple[list[HypothesisTest], list[HypothesisTest]]:
    """Return the final estimate of every hypothesis, and those of the faults."""
    freed, tests = selected[-1].freed, selected[-1].tests
    estimates = tests.test(freed)
    # A freed hypothesis can never stand out, so each is tested again with only the others freed.
    for row in freed:
        estimates[row] = tests.test([other for other in freed if other != row])[row]
    faults = [estimates[row] for row in freed if estimates[row].is_fault]
    # If they explain each other away, the likeliest stands for them all.
    return estimates, faults or [selected[0].last]


def _suspects(estimates: list[HypothesisTest], freed: list[int]) -> list[int]:
    """Return the rows of the likeliest few hypotheses that are worth a fit of their own."""
    rows = [row for row, estimate in enumerate(estimates) if estimate.is_suspect and row not in freed]
    return _likeliest_rows(estimates, rows)


def _likeliest_rows(estimates: list[HypothesisTest], rows: list[int]) -> list[int]:
    return sorted(rows, key=lambda row: -estimates[row].log_odds)[:_SUSPECTS]


def _likeliest(rivals: list[_Explanation]) -> _Explanation:
    """Each fit weighs the windows in its own way, so the rivals' odds are summed over all their fits."""
    return max(rivals, key=lambda rival: sum(other.estimates[rival.freed[-1]].log_odds for other in rivals))


def _refit(equations: Equations, before: HypothesisTests, freed: list[int]) -> _Explanation:
    fit = fit_equations(equations, before.prior(freed), start=before.fit.values)
    return _Explanation(freed, HypothesisTests(fit, before.null_model))
