"""How badly a model fits a trajectory, and by how much one model or wiring beats another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hil.stats import SMALLEST_NOISE, Values
from hil.sysid.core.least_squares import FEWEST_WINDOWS, STUDENT_DF
from hil.sysid.inverse_dynamics.contact_forces import at_stops
from hil.sysid.inverse_dynamics.equations import Equations
from hil.sysid.inverse_dynamics.noise import Noise

_ROLLING = 0.1  # rad: a foot that rocks this far has no sole, and rolls


@dataclass(frozen=True)
class Gain:
    """By how much one misfit is less than another, in a window's mean deviance.

    Halving the unexplained variance of one equation gains log(2).
    """

    total: float
    soles: float  # the part that comes from feet that lie stiller while they stand


@dataclass(frozen=True)
class Misfit:
    """How badly some values of the parameters fit: in all, and joint by joint."""

    _deviance: Values  # (windows, equations): twice the negative log-likelihood, less a constant
    _visible: Values  # the same shape: as `Noise.visible`
    _free: Values  # the same shape: the share of the window in which no stop may act
    _squares: Values  # (windows, joints), in N m squared
    _terms: Values  # the same, of the forces themselves
    _shares: Values
    _feet: dict[int, Values]  # as `Contacts.standing_feet` gives them

    @staticmethod
    def of(noise: Noise, equations: Equations) -> "Misfit":
        """Summarise a residual, under the Student's t loss."""
        deviance = np.log(noise.level**2) + (STUDENT_DF + 1) * np.log1p(noise.squares / STUDENT_DF)
        joints = slice(equations.first_joint, None)
        squares = np.square(noise.weighted / noise.weights)[:, joints]
        shares = noise.shares[:, joints] + 1e-12
        free = np.ones_like(deviance)
        free[:, joints] -= at_stops(equations.parameters.model, equations.trajectory)
        terms = equations.term_squares()
        return Misfit(deviance, noise.visible, free, squares, terms, shares, equations.standing_feet())

    @staticmethod
    def at(values: Values, equations: Equations) -> "Misfit":
        """Summarise the residual that these values leave in the equations."""
        parameters, trajectory = equations.parameters, equations.trajectory
        residual = equations.residual(values.clip(parameters.lower_bound, parameters.upper_bound))
        return Misfit.of(Noise(residual, trajectory.episode[trajectory.piece]), equations)

    def gain_over(self, other: "Misfit") -> Gain:
        """Compare it with another misfit of the same windows.

        An equation does not count while the ground's force hides it in both: its level of noise is then
        a guess. Nor does a joint while either has it at a stop, whose force would explain anything.
        """
        counts = np.maximum(self._visible, other._visible) * np.minimum(self._free, other._free)
        forces = ((other._deviance - self._deviance) * counts).sum(1).mean()
        feet = self._feet.keys() & other._feet.keys()
        soles = sum(_gain_of_sole(self._feet[foot], other._feet[foot]) for foot in feet)
        return Gain(float(forces + soles), soles)

    def by_joint(self, windows: NDArray[np.bool_] | slice = slice(None)) -> Values:
        """Return each joint's RMS residual over its RMS forces, where no unknown force acts."""
        residual, forces = (
            (squares * self._shares)[windows].sum(0) for squares in (self._squares, self._terms)
        )
        return np.sqrt(residual / forces.clip(min=1e-30)).clip(1e-6, 1e6)


def _gain_of_sole(verticals: Values, other_verticals: Values) -> float:
    """Return the log of the ratio of the variances with which a foot rocks, where it stands in both.

    A sole that stands lies flat. That checks an ankle, whose own equation the ground's torque hides.
    """
    stands = np.isfinite(verticals + other_verticals).all(1)
    if stands.sum() < FEWEST_WINDOWS:
        return 0.0
    return 2 * float(np.log(_rocking(other_verticals[stands]) / _rocking(verticals[stands])))


def _rocking(verticals: Values) -> float:
    """Return the median angle between a foot and its usual attitude, in rad."""
    angles = np.linalg.norm(verticals - np.median(verticals, axis=0), axis=1)
    return float(np.clip(np.median(angles), SMALLEST_NOISE, _ROLLING))
