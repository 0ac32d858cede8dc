"""The layers of the diagnosis in order: link, IMU, noise, fit, wiring and encoder offsets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from deploy.recording.reader import Readings, RecordedEpisode
from firmware_bridge.errors import InputError
from hil.diagnosis import wiring_faults as wiring
from hil.diagnosis.cause import MOST_FAULTS, UNEXPLAINED, Cause, Estimate
from hil.diagnosis.dynamics import FitFindings
from hil.diagnosis.encoder_offsets import (
    centred_on,
    check_offsets,
    is_already_named,
    merge_offsets,
    unless_refuted,
)
from hil.diagnosis.isolation import FaultIsolation
from hil.diagnosis.link_faults import LinkTiming
from hil.diagnosis.measurement import CheckedMeasurement, Measurement, check_measurements
from hil.diagnosis.noise import nominal_noise
from hil.diagnosis.sensors import SensorCheck, check_sensors
from hil.stats import Values
from hil.sysid.core.base_orientation import can_be_fitted
from hil.sysid.core.parameters import ParameterSet
from hil.sysid.inverse_dynamics.fit import fit, trajectory_of
from hil.sysid.inverse_dynamics.joint_forces import MOVED, position_noise
from hil.sysid.model_error import NullModel, broad_prior, healthy_ranges, of_approved


@dataclass(frozen=True)
class HealthyReference:
    """What a recording is compared with: training's robots, a fitted robot file or an approved run."""

    null_model: NullModel
    name: str  # for sentences, such as "the approved run"
    is_approved_run: bool = False
    # Only an approved run has these.
    measurements: Sequence[Measurement] = ()
    mistakes: Sequence[Cause] = ()  # its IMU's faults, which are not named again
    early_motion: Values | None = None  # how its episodes began, as `wiring_faults.early_motion_of` gives it


@dataclass(frozen=True)
class Diagnosis:
    """What is wrong with a robot, and the measurements and the fit that say so."""

    causes: list[Cause]  # measured faults first, and then fitted ones, likeliest first
    timing: LinkTiming
    checked: list[CheckedMeasurement]
    dynamics: FitFindings | None
    episodes: list[RecordedEpisode]  # with the mistakes that were found undone
    unfitted: str = ""  # why the motion says nothing of the motors and the body, where it does not

    @property
    def is_miswired(self) -> bool:
        """Whether a joint is reversed, or two are swapped."""
        return any(cause.kind in ("joint_sign", "joint_swap") for cause in self.causes)

    def estimates(self) -> list[Estimate]:
        """Return the size of each quantity on this robot, however small."""
        measured = [Estimate.of(check.cause) for check in self.checked if check.cause.kind != UNEXPLAINED]
        fitted = self.dynamics.estimates() if self.dynamics else []
        return _first_of_each(measured + fitted)

    def sensitivity(self) -> list[Estimate]:
        """Return the smallest fault of each kind that would have shown."""
        measured = [
            replace(Estimate.of(check.cause), size=check.detectable, low=None, high=None)
            for check in self.checked
            if check.cause.kind != UNEXPLAINED
        ]
        fitted = self.dynamics.sensitivity() if self.dynamics else []
        return _first_of_each(measured + fitted)


def diagnose(
    parameters: ParameterSet,
    episodes: Sequence[RecordedEpisode],
    counters: Mapping[str, int],
    healthy: HealthyReference,
    idle: Sequence[Readings] = (),
) -> Diagnosis:
    """Name what is wrong with a robot. It needs no policy: only the model, the readings and the commands.

    Args:
        parameters: The robot's model, and what may be fitted in it.
        episodes: The recorded motion.
        counters: The link's counts of frames.
        healthy: What to compare the robot with.
        idle: Readings of the disarmed robot, after episodes too short to judge its sensors by.

    Raises:
        InputError: The approved run drove its motors in another mode.
    """
    robot = parameters.model.scene.robot
    if len(healthy.null_model.centre) != len(parameters):
        raise InputError("The two runs drove their motors in different modes. Give recordings of one kind.")
    sensors = check_sensors(robot, episodes, counters, idle)
    mistakes = [mistake for mistake in sensors.imu_faults if not any(map(mistake.is_like, healthy.mistakes))]

    isolation = _fit_and_isolate(parameters, sensors, healthy)
    miswired, episodes, isolation = _check_wiring(parameters, sensors.episodes, isolation, healthy)
    measurements = sensors.measurements
    if miswired:  # each joint has its own noise, so measure again with the right joint on each channel
        faults = [cause.fault for cause in miswired if cause.fault]
        idle = [wiring.rewired(readings, robot, faults) for readings in idle]
        measurements = check_sensors(robot, episodes, counters, idle).measurements

    inconsistent_offsets, placed_offsets = check_offsets(parameters.model, episodes, idle)
    # An offset can be compared only if the approved run also set that joint with a jig.
    if healthy.is_approved_run:
        approved_names = {measurement.name for measurement in healthy.measurements}
        placed_offsets = [offset for offset in placed_offsets if offset.name in approved_names]
    checked = check_measurements(
        [*measurements, *placed_offsets], healthy.null_model.scatter, healthy.measurements
    )
    sensor_faults = [check.cause for check in checked[: len(measurements)] if check.is_fault]

    dynamics = None
    if isolation:
        isolation = _with_offsets_known(isolation, checked[len(measurements) :], healthy)
        dynamics = FitFindings(
            isolation, healthy.name, healthy.null_model.unbiased_centre, healthy.is_approved_run
        )
    found = [*mistakes, *miswired, *sensor_faults, *inconsistent_offsets]
    causes = _in_order(found, checked[len(measurements) :], dynamics)
    unfitted = _why_unfitted(parameters, episodes, isolation)
    return Diagnosis(causes, sensors.timing, checked, dynamics, list(episodes), unfitted)


def approved_run(
    parameters: ParameterSet,
    episodes: Sequence[RecordedEpisode],
    counters: Mapping[str, int],
    sampled: NullModel | None = None,
) -> HealthyReference:
    """Measure and fit an approved run, so that later runs can be compared with it.

    The errors of its direct measurements are taken from the `sampled` robots, if there are any.
    """
    sensors = check_sensors(parameters.model.scene.robot, episodes, counters)
    trajectory = trajectory_of(parameters, sensors.episodes)
    if trajectory:
        null_model = of_approved(fit(parameters, trajectory, broad_prior(parameters), thorough=True))
    else:
        null_model = healthy_ranges(parameters)
    _, placed_offsets = check_offsets(parameters.model, episodes)
    measurements = [*sensors.measurements, *placed_offsets]
    scatter = dict(null_model.scatter)
    for measurement in measurements:
        if sampled and measurement.name in sampled.scatter:
            scatter[measurement.name] = sampled.scatter[measurement.name]
    return HealthyReference(
        replace(null_model, scatter=scatter),
        "the approved run",
        is_approved_run=True,
        measurements=measurements,
        mistakes=sensors.imu_faults,
        early_motion=wiring.early_motion_of(episodes),
    )


def _fit_and_isolate(
    parameters: ParameterSet, sensors: SensorCheck, healthy: HealthyReference
) -> FaultIsolation | None:
    """Fit the motion, with no wiring fault undone yet. Returns None if it cannot be fitted.

    If the sensors were found k times too noisy, the residual may be k times larger before it is a fault.
    Noise that is no fault still decides which motors moved enough to be judged.
    """
    trajectory = trajectory_of(parameters, sensors.episodes)
    if not trajectory:
        return None
    null_model = healthy.null_model
    for check in check_measurements(sensors.measurements, null_model.scatter, healthy.measurements):
        if check.cause.kind != "sensor_noise":
            continue
        size = check.cause.size or 1
        level = size * nominal_noise(parameters.model.scene.robot)
        null_model = replace(null_model, noise_level=max(level, 1))
        if check.is_fault:
            allowed = null_model.residual_allowed + np.log(max(size, 1))
            null_model = replace(null_model, residual_allowed=allowed)
    return FaultIsolation(parameters, trajectory, null_model)


def _with_offsets_known(
    isolation: FaultIsolation, placed_offsets: Sequence[CheckedMeasurement], healthy: HealthyReference
) -> FaultIsolation:
    """Fit again, with the prior centred on any encoder offsets that the start poses showed.

    Left to itself, the fit may mistake an offset for something else that changes the gravity torque, such as
    a shifted centre of mass.
    """
    offsets = [offset.cause for offset in placed_offsets if offset.is_fault]
    if not offsets:
        return isolation
    parameters = isolation.fit.parameters
    null_model = centred_on(offsets, isolation.null_model, parameters, healthy.measurements)
    return FaultIsolation(parameters, isolation.fit.trajectory, null_model)


def _in_order(
    found: Sequence[Cause], placed_offsets: Sequence[CheckedMeasurement], dynamics: FitFindings | None
) -> list[Cause]:
    """List the earlier layers' faults, then the encoder offsets, and then what the fit adds to them."""
    offsets = [offset.cause for offset in placed_offsets if offset.is_fault]
    causes = [cause for cause in found if cause.fault] + merge_offsets(offsets, len(placed_offsets))
    contradictions = [cause for cause in found if not cause.fault]
    if contradictions:  # the fit would blame the motors for sensors that contradict each other
        return [*causes, contradictions[0]]
    for cause in dynamics.causes() if dynamics else []:
        if not is_already_named(cause, offsets):
            causes.append(unless_refuted(cause, placed_offsets))
    return causes


def _check_wiring(
    parameters: ParameterSet,
    episodes: Sequence[RecordedEpisode],
    isolation: FaultIsolation | None,
    healthy: HealthyReference,
) -> tuple[list[Cause], Sequence[RecordedEpisode], FaultIsolation | None]:
    """Return the wiring mistakes, with the episodes and their fit as they are once those are undone."""
    causes: list[Cause] = []
    while len(causes) < MOST_FAULTS:
        if isolation:
            found = wiring.by_motion(isolation, episodes, healthy.early_motion)
        else:
            found = wiring.by_start_pose(parameters, episodes)
        if not found:
            break
        causes.append(found.cause)
        parameters, episodes, isolation = found.parameters, found.episodes, found.isolation
    return causes, episodes, isolation


def _why_unfitted(
    parameters: ParameterSet, episodes: Sequence[RecordedEpisode], isolation: FaultIsolation | None
) -> str:
    """Say why the motion shows nothing of the motors and the body. It is empty if the motion does."""
    if not can_be_fitted(parameters.model):
        return "With no orientation sensor and gyro on the floating base, its motion cannot be fitted."
    if not isolation:
        return "There is too little unbroken motion to fit the motors and the body to."
    travel = np.max([episode.sensors["joint_pos"].std(0) for episode in episodes], axis=0)
    if (travel < MOVED * position_noise(parameters.model)).all():
        return "The robot never moved, so nothing shows how its motors and its body behave."
    if not any(np.isfinite(estimate.threshold) for estimate in isolation.initial_estimates):
        return "There is too little motion to measure the fit's own error on."
    return ""


def _first_of_each(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Keep the first estimate of each kind on each joint."""
    first: dict[tuple[str, str | None], Estimate] = {}
    for estimate in estimates:
        first.setdefault((estimate.kind, estimate.joint), estimate)
    return list(first.values())
