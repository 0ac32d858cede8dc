"""The inverse-dynamics fit: generalised least squares, with a covariance measured from the residual."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from deploy.recording.reader import RecordedEpisode
from hil.stats import MAD_TO_STD, Values, weighted_median
from hil.sysid.core.base_orientation import can_be_fitted
from hil.sysid.core.least_squares import FEWEST_WINDOWS, STUDENT_DF, Linearisation, Prior, gauss_newton
from hil.sysid.core.parameters import FRICTION_TOLERANCE, ParameterSet
from hil.sysid.inverse_dynamics.contact_forces import at_stops
from hil.sysid.inverse_dynamics.equations import Equations, Residual
from hil.sysid.inverse_dynamics.trajectory import LENGTH_FALLBACKS, Trajectory, resample, window_of

_MOST_SECONDS = 600.0  # of motion in a fit, which bounds its time
_MOST_ENTRIES = 1e7  # of its Jacobian, which bounds its memory
_COLD_ITERATIONS = 4  # of estimating the noise afresh
_WARM_ITERATIONS = 2  # from the estimate of the step before
_NEIGHBOURHOOD = 3  # windows that overlap, and so are down-weighted together


class Noise:
    """The residual's covariance, estimated from the residual itself by iterative reweighting.

    A window's residual r has the covariance

        C = U U' + diag(level^2 inflation + (2 stuck)^2)

    U holds the directions of the unknown forces, so those are marginalised out. The inflation is the inverse
    of a Student's t weight, max(1, (df + z^2) / (df + 1)), where z is the residual divided by `level`.

    Attributes:
        level: Each equation's robust standard deviation, in N m or N. The rest are (windows, equations).
        weights: The diagonal of C^-1.
        weighted: C^-1 r.
        unexplained: What is left of r once the unknown forces have taken up their share.
        shares: Near 1 where an equation is seen by itself, and 0 where an unknown force hides it.
        squares: z^2.
    """

    def __init__(self, residual: Residual, episode: NDArray[np.intp], start: "Noise | None" = None) -> None:
        force = residual.force
        self._episode = np.unique(episode, return_inverse=True)[1]
        self.level: Values = start.level if start else MAD_TO_STD * np.median(np.abs(force), axis=0) + 1e-9
        self._least_level = FRICTION_TOLERANCE * residual.stuck.mean(0) + 1e-9
        self._inflation: Values = start._inflation if start else np.ones_like(force)
        contact_covariance = residual.unknown @ residual.unknown.mT if residual.unknown.size else None
        for _ in range(_WARM_ITERATIONS if start else _COLD_ITERATIONS):
            self._weigh(residual, contact_covariance)
            self._update_level()
            self._update_inflation()
        self._weigh(residual, contact_covariance)

    def whiten(self, columns: Values) -> Values:
        """Multiply (windows, equations, columns) by the inverse of the Cholesky factor of C."""
        if self.whitening is None:
            return columns * np.sqrt(self.weights)[..., None]
        return self.whitening @ columns

    def _weigh(self, residual: Residual, contact_covariance: Values | None) -> None:
        """Invert C as it now stands, and apply it to the residual."""
        noise_variance = self.level**2 * self._inflation
        variance = noise_variance + np.square(2 * residual.stuck)
        if contact_covariance is None:
            self.whitening = None
            self.weights = 1 / variance
            self.weighted = residual.force * self.weights
        else:
            covariance = contact_covariance + variance[..., None] * np.eye(variance.shape[1])
            self.whitening = _invert_lower(np.linalg.cholesky(covariance))
            self.weights = np.square(self.whitening).sum(1)
            self.weighted = np.vecmat(np.matvec(self.whitening, residual.force), self.whitening)
        self.unexplained = variance * self.weighted
        self.shares = noise_variance * self.weights

    def _update_level(self) -> None:
        """Rescale each level, so that the median of z^2 is a standard normal's."""
        squares = self.weighted**2 / self.weights * self._inflation
        typical = weighted_median(squares, self.shares) * MAD_TO_STD**2
        before = self.level
        self.level = np.maximum(before * np.sqrt(typical), self._least_level)
        self.squares = squares * np.square(before / self.level)

    def _update_inflation(self) -> None:
        nearby = uniform_filter1d(self.squares, _NEIGHBOURHOOD, axis=0)
        self._inflation = np.maximum(1, (STUDENT_DF + nearby) / (STUDENT_DF + 1))
        # What the model lacks in one whole episode does not average out, so it counts for still less.
        membership = np.eye(self._episode.max() + 1)[self._episode].T  # (episodes, windows)
        totals = (membership @ self.shares).clip(min=1e-12)
        mean_log = membership @ (np.log(self._inflation) * self.shares) / totals
        self._inflation *= np.exp(mean_log - np.median(mean_log, axis=0)).clip(min=1)[self._episode]


def _invert_lower(factors: Values) -> Values:
    """Invert lower triangular matrices by forward substitution. For many small ones, it beats LAPACK."""
    inverse = np.zeros_like(factors)
    for row in range(factors.shape[1]):
        reciprocal = 1 / factors[:, row, row, None]
        inverse[:, row, :row] = -np.vecmat(factors[:, row, :row], inverse[:, :row, :row]) * reciprocal
        inverse[:, row, row] = reciprocal[:, 0]
    return inverse


@dataclass(frozen=True)
class Misfit:
    """How badly some values of the parameters fit: in all, and joint by joint."""

    _deviance: Values  # (windows, equations): twice the negative log-likelihood, less a constant
    _free: Values  # the same shape: the share of the window in which no stop may act
    _squares: Values  # (windows, joints), in N m squared
    _terms: Values  # the same, of the forces themselves
    _shares: Values

    @staticmethod
    def of(noise: Noise, equations: Equations) -> "Misfit":
        """Summarise a residual, under the Student's t loss."""
        deviance = np.log(noise.level**2) + (STUDENT_DF + 1) * np.log1p(noise.squares / STUDENT_DF)
        joints = slice(equations.first_joint, None)
        squares = np.square(noise.weighted / noise.weights)[:, joints]
        shares = noise.shares[:, joints] + 1e-12
        free = np.ones_like(deviance)
        free[:, joints] -= at_stops(equations.parameters.model, equations.trajectory)
        return Misfit(deviance, free, squares, equations.term_squares(), shares)

    @staticmethod
    def at(values: Values, equations: Equations) -> "Misfit":
        """Summarise the residual that these values leave in the equations."""
        parameters, trajectory = equations.parameters, equations.trajectory
        residual = equations.residual(values.clip(parameters.lower_bound, parameters.upper_bound))
        return Misfit.of(Noise(residual, trajectory.episode[trajectory.piece]), equations)

    def gain_over(self, other: "Misfit") -> float:
        """Return by how much the mean deviance of a window is less than in another fit of the same windows.

        A joint does not count while either has it at a stop, whose unknown force would explain anything.
        """
        drops = (other._deviance - self._deviance) * np.minimum(self._free, other._free)
        return float(drops.sum(1).mean())

    def by_joint(self, windows: NDArray[np.bool_] | slice = slice(None)) -> Values:
        """Return each joint's RMS residual over its RMS forces, where no unknown force acts."""
        residual, forces = (
            (squares * self._shares)[windows].sum(0) for squares in (self._squares, self._terms)
        )
        return np.sqrt(residual / forces.clip(min=1e-30)).clip(1e-6, 1e6)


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
