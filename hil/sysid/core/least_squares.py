"""Bounded Gauss-Newton under a prior, which both methods of system identification use.

With whitened residuals r, their Jacobian J, and a prior of mean m and precision P, a step from x solves

    (J'J / c + P) step = -J'r / c + P (m - x)

where c is the overdispersion. The callers put Student's t weights into the whitening, so the steps are
iteratively reweighted least squares.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hil.stats import FEWEST_EPISODES, Values
from hil.sysid.core.parameters import ParameterSet

STUDENT_DF = 4.0  # of the Student's t loss, by which a window that the model cannot follow counts for little
FEWEST_WINDOWS = 4  # that a fit or a segment needs
_MOST_SEGMENTS = 16  # more episodes are grouped
_MOST_STEPS = 8  # of Gauss-Newton
_MOST_THOROUGH_STEPS = 2 * _MOST_STEPS
_SLIGHT = 0.04  # the share of the residual's squares that a last step may remove
# Lengths of a step, in units of `ParameterSet.scale`.
_LONGEST_STEP = 2
_CONVERGED = 0.2
_THOROUGHLY_CONVERGED = _CONVERGED / 5


@dataclass(frozen=True)
class Information:
    """A Gaussian likelihood in information form: log L(x) = vector' x - x' matrix x / 2.

    The information of independent windows adds up. So subtracting a window's leaves that window out.
    """

    matrix: Values
    vector: Values

    def __sub__(self, other: "Information") -> "Information":
        return Information(self.matrix - other.matrix, self.vector - other.vector)

    def shifted(self, shift: Values) -> "Information":
        """Return the likelihood that the same motion would give, were the parameters `shift` larger."""
        return Information(self.matrix, self.vector + self.matrix @ shift)

    def gradient(self, values: Values) -> Values:
        """Return the gradient of the log-likelihood at these values."""
        return self.vector - self.matrix @ values


@dataclass(frozen=True)
class Prior:
    """A normal prior on the parameters. One with a `std` of 0 is held at its `mean`."""

    mean: Values
    std: Values
    correlation: Values | None = None

    @cached_property
    def precision(self) -> Values:
        """The precision matrix, with zeros for parameters that are held."""
        inverse = np.divide(1, self.std, out=np.zeros_like(self.std), where=self.std > 0)
        if self.correlation is None:
            return np.diag(inverse**2)
        return np.linalg.inv(self.correlation) * np.outer(inverse, inverse)

    def widened(self, directions: Values) -> "Prior":
        """Return it with more variation, whose standard deviation is each of these rows."""
        correlation = np.eye(len(self.std)) if self.correlation is None else self.correlation
        covariance = correlation * np.outer(self.std, self.std) + directions.T @ directions
        std = np.sqrt(covariance.diagonal())
        correlation = covariance / np.outer(std, std).clip(min=1e-300)
        np.fill_diagonal(correlation, 1.0)
        return Prior(self.mean, std, correlation)


@dataclass(frozen=True)
class Linearisation:
    """The whitened residual and its Jacobian at some values of the parameters."""

    values: Values
    residual: Values  # (windows, rows)
    jacobian: Values  # (windows, rows, parameters)
    episode: NDArray[np.intp]
    group: NDArray[np.intp]  # rising; windows of one group overlap, and so share their errors

    @cached_property
    def overdispersion(self) -> float:
        """How many times more the scores of groups, or of episodes, vary than independent ones would.

        Residuals are correlated in time, so J'J overstates the information by this factor. It is at least 1.
        A score here is the gradient of a log-likelihood, and no z-score.
        """
        scores = np.vecmat(self.residual, self.jacobian)
        information = np.einsum("wrp,wrp->p", self.jacobian, self.jacobian)
        is_seen = information > 0
        if not is_seen.any():
            return 1.0
        factors = [1.0]
        for labels in (self.group, self.episode):
            firsts = np.flatnonzero(np.diff(labels, prepend=-1))
            sums = np.add.reduceat(scores, firsts)
            factors.append(float(np.median(sums.var(0)[is_seen] * len(sums) / information[is_seen])))
        return max(factors)

    def information(self, windows: NDArray[np.bool_] | None = None) -> Information:
        """Return the likelihood of the parameters, given these windows or all of them."""
        if windows is None or windows.all():
            return self._whole_information
        return self._information_in(windows)

    @cached_property
    def _whole_information(self) -> Information:
        return self._information_in(slice(None))

    def _information_in(self, windows: NDArray[np.bool_] | slice) -> Information:
        jacobian = self.jacobian[windows].reshape(-1, len(self.values))
        matrix = jacobian.T @ jacobian / self.overdispersion
        score = -self.residual[windows].ravel() @ jacobian / self.overdispersion
        return Information(matrix, score + matrix @ self.values)

    def segments(self) -> list[NDArray[np.bool_]]:
        """Split the windows into segments, and return a mask for each.

        A segment is an episode. Few episodes are cut into shorter segments, and many are grouped.
        """
        episode = np.unique(self.episode, return_inverse=True)[1]
        count = episode.max() + 1
        group = episode * min(count, _MOST_SEGMENTS) // count
        wanted_cuts = 2 * FEWEST_EPISODES // count if count < FEWEST_EPISODES else 1
        masks = []
        for index in range(group.max() + 1):
            windows = np.flatnonzero(group == index)
            cuts = max(1, min(wanted_cuts, len(windows) // FEWEST_WINDOWS))
            masks += [np.isin(np.arange(len(group)), segment) for segment in np.array_split(windows, cuts)]
        return masks


def gauss_newton(
    parameters: ParameterSet,
    prior: Prior,
    start: Values,
    linearise: Callable[[Values], Linearisation],
    *,
    thorough: bool = False,
    shorten: Callable[[Linearisation, Values], Values] = lambda linear, step: step,
    fewest_steps: int = 2,
) -> tuple[Values, Linearisation]:
    """Find the most probable values of the parameters, within their bounds.

    Args:
        parameters: Gives the bounds, and the scale on which steps are measured.
        prior: On the values.
        start: The first guess.
        linearise: Gives the whitened residual and its Jacobian at some values.
        thorough: Whether to go on until the values hardly change.
        shorten: A line search, for a residual that is too rough for a whole step. It gives the step to take.
        fewest_steps: That are taken, however short they are.

    Returns:
        The values, and the linearisation from which the last step was taken.
    """
    values = start.clip(parameters.lower_bound, parameters.upper_bound)
    most_steps = _MOST_THOROUGH_STEPS if thorough else _MOST_STEPS
    converged = _THOROUGHLY_CONVERGED if thorough else _CONVERGED
    for taken in range(1, most_steps + 1):
        linear = linearise(values)
        step = shorten(linear, _bounded_step(parameters, linear, prior))
        values = values + step
        # On a precise robot, even a short step can remove most of the residual.
        is_short = np.abs(step / parameters.scale).max() < converged
        is_slight = np.square(linear.jacobian @ step).sum() <= _SLIGHT * np.square(linear.residual).sum()
        if taken >= fewest_steps and is_short and is_slight:
            break
    return values, linear


def _bounded_step(parameters: ParameterSet, linear: Linearisation, prior: Prior) -> Values:
    """Solve for one step by an active set: hold whatever would pass its bound, and solve for the rest."""
    scale = parameters.scale
    values = linear.values
    information = linear.information()
    hessian = (information.matrix + prior.precision) * np.outer(scale, scale)
    gradient = (information.gradient(values) + prior.precision @ (prior.mean - values)) * scale
    lowest = (parameters.lower_bound - values) / scale
    highest = (parameters.upper_bound - values) / scale
    step = np.zeros(len(values))
    free = (prior.std > 0) & ~((lowest >= 0) & (gradient < 0))
    while free.any():
        free_gradient = gradient[free] - hessian[np.ix_(free, ~free)] @ step[~free]
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], free_gradient)
        outside = free & ((step < lowest) | (step > highest))
        step = step.clip(lowest, highest)
        free = free & ~outside
        if not outside.any():
            break
    return step / max(1.0, np.abs(step).max() / _LONGEST_STEP) * scale
