"""The gyro against the orientation sensor beside it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.transform import Rotation

from deploy.recording.reader import AnyReadings, Readings
from firmware_bridge.robot.spec import RobotSpec
from hil.diagnosis.cause import UNEXPLAINED, Cause
from hil.diagnosis.measurement import SMALLEST_SCALING, Measurement, check_measurements
from hil.stats import ABOVE_NOISE, SMALLEST_NOISE, Values

_SPAN = 0.5  # s; over one tick, the orientation's noise would hide its change
_SHORT_SPAN = 0.1  # s, for a robot that fell at once
_FEWEST_SPANS = 2
_AGREE = 0.8  # the correlation from which two sensors are taken to read the same rotation


def imu_pairs(robot: RobotSpec) -> list[tuple[str, str]]:
    """Return the names of each orientation sensor with each gyro at its site."""
    return [
        (name, gyro)
        for name, sensor in robot.sensors.items()
        for gyro, other in robot.sensors.items()
        if (sensor.kind, other.kind, sensor.site) == ("orientation", "gyro", other.site)
    ]


def turns(quaternions: Values) -> Values:
    """Return the rotation vector from each wxyz quaternion to the next, in the sensor's frame."""
    attitudes = Rotation.from_quat(quaternions, scalar_first=True)
    return (attitudes[:-1].inv() * attitudes[1:]).as_rotvec()


def check_imu(
    episodes: Sequence[AnyReadings], robot: RobotSpec
) -> tuple[list[Cause], list[Measurement], list[AnyReadings]]:
    """Check each gyro's integral against the change of the orientation beside it.

    Returns:
        The mistakes and contradictions, a measurement of each gyro's scale, and the episodes as a healthy
        IMU would have read them.
    """
    causes = []
    measurements = []
    episodes = list(episodes)
    whole_spans = sum(episode.steps // _ticks(_SPAN, robot) for episode in episodes)
    span = _SPAN if whole_spans >= _FEWEST_SPANS else _SHORT_SPAN
    for orientation, gyro in imu_pairs(robot):
        turned, integrated = _spans(episodes, orientation, gyro, robot, span)
        noise_limit = ABOVE_NOISE * robot.sensors[orientation].noise + SMALLEST_NOISE
        if len(turned) < _FEWEST_SPANS or turned.std() < noise_limit:
            continue
        agreement = _correlation(turned, integrated)

        reordered = [_read_as_xyzw(episode, orientation) for episode in episodes]
        turned_if_xyzw, _ = _spans(reordered, orientation, gyro, robot, span)
        agreement_if_xyzw = _correlation(turned_if_xyzw, integrated)
        if agreement_if_xyzw > max(_AGREE, abs(agreement)):
            evidence = (
                f"Read so, {orientation} correlates {agreement_if_xyzw:.2f} with {gyro}, "
                f"and otherwise {agreement:.2f}."
            )
            causes.append(Cause("imu_order", evidence=evidence))
            episodes, turned, agreement = reordered, turned_if_xyzw, agreement_if_xyzw
        if abs(agreement) < _AGREE:
            evidence = (
                f"The turns of {orientation} and {gyro} correlate only {agreement:.2f}. "
                "`driftgate calibrate` finds the gyro's frame and the IMU's mounting."
            )
            causes.append(Cause(UNEXPLAINED, evidence=evidence))
            continue

        scale = _measure_scale(episodes, orientation, gyro, _ticks(span, robot))
        measurements.append(scale)
        if check_measurements([scale], {})[0].is_fault:
            episodes = [_changed(episode, gyro, episode.sensors[gyro] / scale.size) for episode in episodes]
    return causes, measurements, episodes


def _measure_scale(episodes: Sequence[Readings], orientation: str, gyro: str, ticks: int) -> Measurement:
    """Estimate the gyro's scale by reduced major axis regression, since both sensors have noise.

    It compares sums under Hann windows of so many ticks. A plain sum of turns rests on only its first and
    last orientations, whose noise hides the scale on a robot that walks straight.
    """
    weights = np.hanning(ticks + 2)[1:-1]
    hop = max(1, ticks // 2)
    by_tick = [_by_tick(episode, orientation, gyro) for episode in episodes if episode.steps >= ticks]
    sums = [sliding_window_view(rows, ticks, axis=0)[::hop] @ weights for rows in by_tick]
    turned, integrated = np.hsplit(np.concatenate(sums), 2)
    agreement = _correlation(turned, integrated)
    scale = float(np.sign(agreement) * np.linalg.norm(integrated) / np.linalg.norm(turned))
    std = abs(scale) * float(np.sqrt((1 - agreement**2) / len(turned)))
    evidence = f"Integrated, {gyro} gives {scale:.3g} times the turn of {orientation}."
    cause = Cause("gyro_scale", scale, evidence=evidence)
    return Measurement(f"gyro_scale:{gyro}", cause, std, (1, 1), SMALLEST_SCALING, less_is_harmless=False)


def _read_as_xyzw(episode: AnyReadings, orientation: str) -> AnyReadings:
    return _changed(episode, orientation, np.roll(episode.sensors[orientation], 1, 1))


def _spans(
    episodes: Sequence[Readings], orientation: str, gyro: str, robot: RobotSpec, span: float
) -> tuple[Values, Values]:
    """Return how far the robot turned in each span, (spans, 3): by the orientation, and by the gyro."""
    ticks = _ticks(span, robot)
    spans = [np.zeros((0, 6))]
    for episode in episodes:
        whole = episode.steps // ticks * ticks
        if whole:
            both = _by_tick(episode, orientation, gyro)
            spans.append(both[:whole].reshape(-1, ticks, 6).sum(1))
    turned, integrated = np.hsplit(np.concatenate(spans), 2)
    return turned, integrated


def _by_tick(episode: Readings, orientation: str, gyro: str) -> Values:
    """Return the turn in each tick, (ticks, 6): by the orientation, and then by the gyro."""
    rate = episode.sensors[gyro]
    integrated = (rate[:-1] + rate[1:]) / 2 * np.diff(episode.device_time)[:, None]
    return np.hstack([turns(episode.sensors[orientation].astype(float)), integrated])


def _ticks(span: float, robot: RobotSpec) -> int:
    return max(1, round(span * robot.rate))


def _correlation(a: Values, b: Values) -> float:
    return float((a * b).sum() / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))


def _changed(episode: AnyReadings, sensor: str, values: Values) -> AnyReadings:
    return replace(episode, sensors=episode.sensors | {sensor: values.astype(np.float32)})
