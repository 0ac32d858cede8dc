"""The inverse-dynamics fit: generalised least squares, with a covariance measured from the residual."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deploy.recording.reader import RecordedEpisode
from hil.stats import Values
from hil.sysid.core.base_orientation import can_be_fitted
from hil.sysid.core.least_squares import FEWEST_WINDOWS, Linearisation, Prior, gauss_newton
from hil.sysid.core.parameters import ParameterSet
from hil.sysid.inverse_dynamics.equations import Equations
from hil.sysid.inverse_dynamics.misfit import Misfit
from hil.sysid.inverse_dynamics.noise import Noise
from hil.sysid.inverse_dynamics.trajectory import LENGTH_FALLBACKS, Trajectory, resample, window_of

_MOST_SECONDS = 600.0  # of motion in a fit, which bounds its time
_MOST_ENTRIES = 1e7  # of its Jacobian, which bounds its memory


@dataclass(frozen=True)
class Fit:
    """The result of an inverse-dynamics fit: its values, its last linearisation and what it leaves."""

    parameters: ParameterSet
    trajectory: Trajectory
    values: Values
    linear: Linearisation
    misfit: Misfit


def trajectory_of(
    parameters: ParameterSet, episodes: Sequence[RecordedEpisode], budget_share: float = 1.0
) -> Trajectory | None:
    """Resample as much of the episodes as a fit can afford, times `budget_share`.

    Returns:
        None if there is too little unbroken motion, or the base floats and has no IMU.
    """
    model = parameters.model
    if not can_be_fitted(model):
        return None
    affordable = _MOST_ENTRIES / (model.mj.nv * len(parameters)) * window_of(model) / 2
    seconds = budget_share * min(_MOST_SECONDS, affordable)
    for share in LENGTH_FALLBACKS:
        trajectory = resample(model, episodes, seconds, window_of(model) * share)
        if trajectory and trajectory.valid.sum() >= FEWEST_WINDOWS:
            return trajectory
    return None


def fit(parameters: ParameterSet, trajectory: Trajectory, prior: Prior, *, thorough: bool = False) -> Fit:
    """Find the most probable values of the parameters, starting from the prior's mean.

    A `thorough` fit goes on until they hardly change.
    """
    return fit_equations(Equations(parameters, trajectory), prior, thorough=thorough)


def fit_equations(
    equations: Equations, prior: Prior, *, thorough: bool = False, start: Values | None = None
) -> Fit:
    """Do as `fit`, on equations that the caller keeps. They are then quick to evaluate at nearby values."""
    parameters, trajectory = equations.parameters, equations.trajectory
    episode = trajectory.episode[trajectory.piece]
    noise = None

    def linearise(values: Values) -> Linearisation:
        nonlocal noise
        residual = equations.residual(values)
        noise = Noise(residual, episode, noise)
        unknown_forces = np.vecmat(noise.weighted, residual.unknown)
        jacobian, log_size_jacobian = equations.jacobian(unknown_forces, noise.weights)
        # Divide the residual by the size of its terms, and the contact forces by the mass, or the fit would
        # shrink the robot.
        jacobian -= noise.unexplained[..., None] * log_size_jacobian
        if residual.unknown.size:
            by_mass = equations.log_mass_jacobian()
            masses = np.flatnonzero(by_mass)
            jacobian[..., masses] -= (residual.force - noise.unexplained)[..., None] * by_mass[masses]
        whitened = noise.whiten(residual.force[..., None])[..., 0]
        return Linearisation(values, whitened, noise.whiten(jacobian), episode, trajectory.piece)

    start = prior.mean if start is None else start
    values, linear = gauss_newton(parameters, prior, start, linearise, thorough=thorough)
    assert noise
    return Fit(parameters, trajectory, values, linear, Misfit.of(noise, equations))


def misfit_of(parameters: ParameterSet, trajectory: Trajectory, values: Values) -> Misfit:
    """Return how badly these values fit the trajectory, without fitting anything."""
    return Misfit.at(values, Equations(parameters, trajectory))
