"""One window's path, drawn towards its readings, Newton's laws and the floor."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from hil.fitting.unknowns import ARMATURE, SLOPE, Unknowns
from hil.smoothing.body import Body, Passage
from hil.smoothing.feet import GIVE, Feet
from hil.smoothing.joints import Joints
from hil.smoothing.least_squares import Eliminated, Term, trust
from hil.smoothing.readings import Readings
from hil.stats import Values

_BASE_DOUBT = [2e-3] * 3 + [2e-4] * 3  # of the robot's weight: stray forces on a floating base, and in m
_ADRIFT, _ANCHOR = 1.0, 1e4  # 1/m2, which hold a floating base where nothing else does


class Stretch:
    def __init__(
        self,
        body: Body,
        joints: Joints,
        unknowns: Unknowns,
        readings: Readings,
        command: Values,
        offsets: Values,
    ) -> None:
        """`command` is by physics step, and starts early enough for the motors' lag to settle."""
        self._body, self._joints, self._unknowns = body, joints, unknowns
        self._readings, self._command, self._substeps = readings, command, body.model.scene.substeps
        self.path = readings.first_path(offsets)
        early = np.arange(len(self.path) - 2 - len(command), 0) * body.timestep
        self._before = readings.joints(early), readings.joints(early, 1)
        self._stiffness, self.feet = np.zeros((len(self.path), body.mj.nv)), None
        if body.model.floating:
            self.feet = Feet(body, self.path, self._substeps)
            self.path[:, 2] -= self.feet.drop
            self._stiffness[:, :3], self._stiffness[0, :2] = _ADRIFT, _ANCHOR
        self.force_trust: Values = np.ones(())
        self._reading_trust: Values = np.ones(())
        self.misfit = 1.0  # the mean square of the misses, in standard deviations
        self.missed: Values = np.zeros(0)  # each reading's, likewise

    def linearise(self, values: Values, slack: float) -> tuple[Values, Callable[[Values], None]]:
        """`Eliminated.form`, and what takes the path along with a change of the unknowns.

        Forces may be `slack` times as far out as they should.
        """
        body, feet, passage = self._body, self.feet, self._body.along(self.path)
        own = self._joints.along(values, self._command, self._before, self.path, passage.velocity)
        unit, variance = np.eye(body.mj.nv), own.variance
        if feet:
            variance[:, :6] = np.square(np.multiply(_BASE_DOUBT, body.weight))
        variance = variance * slack**2
        doubt = variance / self.force_trust
        force, covariance = passage.force + own.force, doubt[..., None] * unit
        by_position = passage.by_position + own.by_position[..., None] * unit
        by_velocity = passage.by_velocity + own.by_velocity[..., None] * unit
        terms = []
        if feet:
            footing = feet.footing(passage)
            support, swing, spread = feet.support(footing)
            force, by_position, covariance = force - support, by_position - swing, covariance + spread
            terms.append(feet.staying(passage, footing, values, self._unknowns.places[GIVE][0]))
        whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        miss = np.matvec(whiten, force)
        by_value = own.by_value + self._by_body(passage, doubt * np.vecmat(miss, whiten), len(values))
        by_path = self._by_path(passage, by_position, by_velocity)
        newton = Term(1, whiten @ by_path, whiten @ by_value, miss)
        read = self._readings.missed(values, self.path, passage)
        eliminated = Eliminated([newton, read.times(np.sqrt(self._reading_trust)), *terms], self._stiffness)

        def follow(step: Values) -> None:
            change = eliminated.path_change(step)
            self.path, self.missed = body.moved(self.path, change), read.after(change, step)
            left = newton.after(change, step)
            unbalanced = np.vecmat(left, whiten)
            self.misfit = float(np.square(left).mean() + np.square(self.missed).mean())
            # The readings show only what a whole tick's forces add up to.
            by_tick = uniform_filter1d(unbalanced * doubt / np.sqrt(variance), self._substeps, axis=0)
            self.force_trust = trust(maximum_filter1d(np.square(by_tick) * self._substeps, 3, axis=0))
            self._reading_trust = trust(np.square(self.missed))
            if feet:
                feet.learn(footing, change, unbalanced)

        return eliminated.form, follow

    def _by_path(self, passage: Passage, by_position: Values, by_velocity: Values) -> Values:
        """Of a step's force, by the pose before it, its own, and the next."""
        inertia, damping = passage.inertia / self._body.timestep**2, by_velocity / self._body.timestep
        own = by_position + damping - inertia - inertia @ passage.carry[1:]
        return np.concatenate([(inertia - damping) @ passage.carry[:-1], own, inertia], axis=-1)

    def _by_body(self, passage: Passage, stray: Values, count: int) -> Values:
        """At the acceleration that the known forces give. With the path's own, which holds the `stray`
        ones too, a robot that weighed nothing would fit best."""
        body, places, loaded = self._body, self._unknowns.places, self._body.model.loaded_body
        acceleration = np.diff(passage.velocity, axis=0) / body.timestep
        acceleration -= np.linalg.solve(passage.inertia, stray[..., None])[..., 0]
        forces, slopes = body.by_mass(passage, acceleration), np.zeros((*stray.shape, count))
        slopes[..., places["mass"]] = forces[..., 1:]
        slopes[..., places["payload"][0]] = forces[..., loaded] / body.model.mj.body_mass[loaded]
        slopes[..., places[SLOPE]] = body.by_slope(passage)
        slopes[:, body.model.dof_index, places[ARMATURE]] = acceleration[:, body.model.dof_index]
        return slopes
