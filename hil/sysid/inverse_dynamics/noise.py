"""The covariance of the inverse-dynamics residual, which weighs each equation in each window."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from hil.stats import MAD_TO_STD, REWEIGHTINGS, Values, weighted_median
from hil.sysid.core.least_squares import STUDENT_DF
from hil.sysid.core.parameters import FRICTION_TOLERANCE
from hil.sysid.inverse_dynamics.equations import Residual

_WARM_ITERATIONS = 2  # of estimating the noise, from the estimate of the step before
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
        visible: Near 1 where an equation is seen by itself, and 0 where an unknown force hides it.
        shares: The same, and also near 0 where static friction hides it.
        squares: z^2.
    """

    def __init__(self, residual: Residual, episode: NDArray[np.intp], start: "Noise | None" = None) -> None:
        force = residual.force
        self._episode = np.unique(episode, return_inverse=True)[1]
        self.level: Values = start.level if start else MAD_TO_STD * np.median(np.abs(force), axis=0) + 1e-9
        self._least_level = FRICTION_TOLERANCE * residual.stuck.mean(0) + 1e-9
        self._inflation: Values = start._inflation if start else np.ones_like(force)
        contact_covariance = residual.unknown @ residual.unknown.mT if residual.unknown.size else None
        for _ in range(_WARM_ITERATIONS if start else REWEIGHTINGS):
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
        self.visible = variance * self.weights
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
