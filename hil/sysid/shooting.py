"""Fitting by multiple shooting: the simulator replays short windows, and must end where the robot did.

It costs a simulation for every parameter, which is too much for a verdict. But it minimises the very error
that a robot file is for, and follows a joint that sticks, of which inverse dynamics can say nothing.
"""

import math
from itertools import cycle

import numpy as np

from hil.data.windows import Windows, spread_evenly
from hil.stats import Values
from hil.sysid.core.least_squares import FEWEST_WINDOWS, STUDENT_DF, Linearisation, Prior, gauss_newton
from hil.sysid.core.parameters import ParameterSet
from hil.sysid.inverse_dynamics.joint_forces import MOVED, position_noise
from hil.sysid.simulation import replay_positions
from sim_train.progress import Progress

_STEP = 0.05  # of a finite difference, in units of `ParameterSet.scale`. Friction makes a shorter one noisy
_STEP_SHARES = np.array([0.0, 0.1, 0.25, 0.5, 1.0])  # that the line search tries
_COMPARED = 6  # readings of each window
_EFFORT = 3e6  # physics steps times degrees of freedom, for one Jacobian
_MOST_BATCHES = 4  # of windows, each of which takes that effort
_DIVERGED = 1e3  # rad or m: the residual of a replay that blew up


def refine(
    parameters: ParameterSet, windows: Windows, prior: Prior, start: Values, progress: Progress
) -> tuple[Values, Linearisation]:
    """Find the values whose replays follow these windows best.

    It begins at `start` or at the prior's mean, whichever fits better.

    Returns:
        The values, and the last linearisation.
    """
    problem = _ShootingProblem(parameters, windows, prior, progress)
    # Until the overdispersion is measured, each window's readings count as one.
    start = problem.best_of(np.array([prior.mean, start]), overdispersion=len(problem.ticks))
    return gauss_newton(
        parameters,
        prior,
        start,
        problem.linearise,
        thorough=True,
        shorten=problem.line_search,
        fewest_steps=problem.batch_count + 1,
    )


class _ShootingProblem:
    """Least squares on replayed minus measured joint positions, with Student's t weights by window.

    A Jacobian costs far more than a residual, and changes less from step to step. So each step replays every
    window, but differentiates only one batch of them, in turn. The others keep their last Jacobian.
    """

    def __init__(self, parameters: ParameterSet, windows: Windows, prior: Prior, progress: Progress) -> None:
        self._parameters = parameters
        self._prior = prior
        self._progress = progress
        self._free = np.flatnonzero(prior.std > 0)
        mj = parameters.model.mj
        windows = _mostly_moving(windows, position_noise(parameters.model))
        steps = float(np.median(windows.time[:, -1])) / mj.opt.timestep
        affordable = max(1, round(_EFFORT / (steps * mj.nv * len(self._free))))
        windows = windows.select(spread_evenly(range(len(windows)), _MOST_BATCHES * affordable))
        self._windows = windows
        self.batch_count = count = math.ceil(len(windows) / affordable)
        batches = [slice(first, None, count) for first in range(count)]
        self._batches = cycle([(rows, windows.select(range(len(windows))[rows])) for rows in batches])
        self.ticks = spread_evenly(range(1, windows.tick_count + 1), _COMPARED)
        joints = len(parameters.model.dof_index)
        self._jacobian = np.zeros((len(windows), len(self.ticks), joints, len(parameters)))

    def linearise(self, values: Values) -> Linearisation:
        """Return the whitened residual, and its Jacobian by forward differences."""
        (residual,) = self._residuals(values[None], self._windows)
        rows, batch = next(self._batches)
        steps = np.diag(_STEP * self._parameters.scale)[self._free]
        changes = self._residuals(values + steps, batch) - residual[rows]
        self._jacobian[rows, ..., self._free] = np.moveaxis(changes, 0, -1) / steps.sum(1)

        rms = np.sqrt(np.square(residual).mean())
        self._progress("Fitting by multiple shooting", None, f"the RMS residual is {rms:.3g}")
        level = _mean_square(residual)
        squares = np.square(residual).mean(1, keepdims=True) / level
        std = np.sqrt(level * (STUDENT_DF + squares) / (STUDENT_DF + 1))
        count = len(self._windows)
        return Linearisation(
            values,
            (residual / std).reshape(count, -1),
            (self._jacobian / std[..., None]).reshape(count, -1, len(values)),
            np.array(self._windows.episode),
            np.arange(count),
        )

    def line_search(self, linear: Linearisation, step: Values) -> Values:
        """Return the share of this step that fits best."""
        candidates = linear.values + _STEP_SHARES[:, None] * step
        return self.best_of(candidates, linear.overdispersion) - linear.values

    def best_of(self, candidates: Values, overdispersion: float) -> Values:
        """Return the row with the highest posterior. The first row sets the level of the noise."""
        residuals = self._residuals(candidates, self._windows)
        squares = np.square(residuals).mean(2) / _mean_square(residuals[0])
        deviance = len(self.ticks) * (STUDENT_DF + 1) * np.log1p(squares / STUDENT_DF).sum((1, 2))
        departure = candidates - self._prior.mean
        penalty = np.vecdot(departure @ self._prior.precision, departure)
        return candidates[np.argmin(deviance / overdispersion + penalty)]

    def _residuals(self, candidates: Values, windows: Windows) -> Values:
        """Return (candidates, windows, ticks, joints), in rad or m."""
        measured = windows.sensors["joint_pos"][:, windows.lead :][:, self.ticks]
        replayed = replay_positions(self._parameters, candidates, windows)[:, :, self.ticks]
        return np.nan_to_num(replayed - measured, nan=_DIVERGED).clip(-_DIVERGED, _DIVERGED)


def _mostly_moving(windows: Windows, noise: Values) -> Windows:
    """Drop most windows at rest: they soon have no more to tell, and make the others outliers."""
    moves = (windows.sensors["joint_pos"][:, windows.lead :].std(1) > MOVED * noise).any(1)
    moving = np.flatnonzero(moves).tolist()
    still = np.flatnonzero(~moves).tolist()
    return windows.select(sorted(moving + spread_evenly(still, max(FEWEST_WINDOWS, len(moving) // 4))))


def _mean_square(residual: Values) -> Values:
    """Each joint's mean square."""
    return np.square(residual).mean((0, 1)).clip(min=1e-12)
