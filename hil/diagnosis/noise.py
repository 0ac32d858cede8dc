"""Noise, spikes and the scale of rates, from the sensors against each other, with no model of the body.

A rate here is a velocity reading: a joint's or a gyro's. It is not the control rate.
A spike is one false reading. A jolt is a sudden true motion, such as an impact, which can look like one.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from deploy.recording.reader import Readings
from firmware_bridge.robot.spec import RobotSpec
from hil.data.windows import irregular_steps
from hil.diagnosis.cause import UNEXPLAINED, Cause
from hil.diagnosis.gyro import imu_pairs, turns
from hil.diagnosis.measurement import SMALLEST_SCALING, Measurement, share_measurement
from hil.faults.inject import spike_sizes
from hil.stats import MAD_TO_STD, OUTLIER, REWEIGHTINGS, Values
from hil.sysid.inverse_dynamics.joint_forces import MOVED
from sim_train.world.randomization import QUANTITIES

Flags = NDArray[np.bool_]

_FEWEST_SAMPLES = 80  # that say anything of the noise
_TAPS = 4  # rates that predict one change
_MAD_ERROR = 1.4  # a noise level from n samples has a relative standard error of this / sqrt(n)
_SPAN = 5  # ticks over which a rate is summed, to measure its scale
_MEDIAN_TAPS = 5  # samples, whose median a spike lies far from
# Weights that make velocity readings as smooth as a central difference of the position.
_SMOOTHING = np.hanning(_MEDIAN_TAPS) / np.hanning(_MEDIAN_TAPS).sum()
# This quantile of the samples' distances from their running median measures an axis's ordinary motion.
_USUAL_QUANTILE = 0.6


@dataclass(frozen=True)
class _Channel:
    """A position's change over each tick, and the rates that were read around it."""

    name: str
    change: Values
    rates: Values  # (samples, taps), times the period
    noise: tuple[float, float]  # of a position, and of a rate times the period
    resolution: float = 0.0

    def regress(self) -> tuple[Values, float]:
        """Fit the change to the rates by trimmed least squares. Return the weights and the spread left."""
        kept = np.ones(len(self.change), bool)
        for _ in range(REWEIGHTINGS):
            weights = np.linalg.lstsq(self.rates[kept], self.change[kept])[0]
            residual = np.abs(self.change - self.rates @ weights)
            spread = MAD_TO_STD * float(np.median(residual))
            kept = residual <= OUTLIER * spread
        return weights, spread


@dataclass(frozen=True)
class _Spikes:
    """Which samples of one sensor are spikes."""

    flags: list[Flags]  # each episode's
    flags_where_calm: Flags  # the flags of the samples at which motion could not pass for a spike


def check_noise(episodes: Sequence[Readings], robot: RobotSpec) -> list[Measurement]:
    """Measure each sensor's share of spikes, the level of noise, and each rate's scale.

    Regressing a position's change on its rates, with weights w, should leave the variance

        2 position_noise^2 + (rate_noise period)^2 w'w + resolution^2 / 6

    The level is the factor on the declared noises that gives the variance that is seen.
    """
    episodes = [episode for episode in episodes if episode.steps >= _TAPS]
    if sum(episode.steps for episode in episodes) < _FEWEST_SAMPLES:
        return []
    orientations = {name for name, sensor in robot.sensors.items() if sensor.kind == "orientation"}
    spikes = {
        name: _find_spikes(episodes, name, sizes)
        for name, sizes in spike_sizes(robot).items()
        if all(sizes) and name not in orientations
    }
    scales = []
    levels = {}
    for channel in _channels(episodes, robot, {name: found.flags for name, found in spikes.items()}):
        weights, spread = channel.regress()
        position_noise, rate_noise = channel.noise
        declared_variance = 2 * position_noise**2 + rate_noise**2 * weights @ weights
        if declared_variance:
            level = np.sqrt(max(spread**2 - channel.resolution**2 / 6, 0) / declared_variance)
            levels[channel.name] = float(level), len(channel.change)
        scales += _measure_scale(channel, weights)
    shares = [_measure_spikes(name, found.flags_where_calm, robot) for name, found in spikes.items()]
    return [*shares, *_measure_level(levels, robot), *scales]


def nominal_noise(robot: RobotSpec) -> float:
    """Return the factor on the declared noises that a `sensor_noise` of 1 means: the middle of training's."""
    return fmean(robot.uncertainty.sensor_noise) or 1.0


def _measure_scale(channel: _Channel, weights: Values) -> list[Measurement]:
    """Measure the factor between a rate and its position's change, if the position moved enough.

    Both are summed over several ticks, so that neither noise nor what happens between two readings counts.
    """
    ticks = len(channel.change) // _SPAN * _SPAN
    rate = channel.rates[:, 1:3].mean(1)  # of the two readings on either side of each change
    moved = channel.change[:ticks].reshape(-1, _SPAN).sum(1)
    summed = rate[:ticks].reshape(-1, _SPAN).sum(1)
    if moved.std() < MOVED * (sum(channel.noise) + channel.resolution) or not moved.any():
        return []
    factor = float(summed @ moved / (moved @ moved))
    std = float((summed - factor * moved).std() / np.linalg.norm(moved))
    # If impacts always fall between two readings, the summed rate is too low. So move the factor toward 1,
    # as far as the trimmed regression allows.
    if factor < 1:
        robust_factor = 1 / max(weights.sum(), 1e-9)
        factor = float(np.median([factor, 1.0, robust_factor]))
    evidence = (
        f"The rate of {channel.name} reads {factor:.2f} times its position's. Run `driftgate calibrate`."
    )
    cause = Cause(UNEXPLAINED, factor, evidence=evidence)
    return [
        Measurement(
            f"velocity_scale:{channel.name}", cause, std, (1, 1), SMALLEST_SCALING, less_is_harmless=False
        )
    ]


def _measure_level(levels: dict[str, tuple[float, int]], robot: RobotSpec) -> Iterator[Measurement]:
    """Yield the robot's level of noise, from each channel's level and number of samples.

    Fast motion adds to every channel's level, so the quietest are nearest the truth. The minimum alone is
    biased low, so it is averaged with every channel within three standard errors of it.
    """
    if not levels:
        return
    name = min(levels, key=levels.__getitem__)
    level, count = levels[name]
    least, most = robot.uncertainty.sensor_noise
    nominal = nominal_noise(robot)
    error = _MAD_ERROR / count**0.5
    quiet = [other for other, _ in levels.values() if other <= level * math.exp(OUTLIER * error)]
    size = fmean(quiet) / nominal
    evidence = (
        f"Even the quietest channels, such as {name}, scatter {fmean(quiet):.2g} times as much as declared "
        "about their own rates."
    )
    cause = Cause("sensor_noise", size, evidence=evidence)
    healthy = least / nominal, most / nominal
    std = size * error / len(quiet) ** 0.5
    yield Measurement("sensor_noise", cause, std, healthy, QUANTITIES["sensor_noise"].tolerance)


def _find_spikes(episodes: Sequence[Readings], name: str, sizes: list[float]) -> _Spikes:
    """Flag the samples that lie far from the running median on every axis, as a real jolt's seldom do.

    `sizes` are those of a spike on each axis of the sensor.
    """
    distances, jolts = zip(*(_distance_and_jolt(episode, name) for episode in episodes), strict=True)
    motion = np.quantile(np.concatenate(distances), _USUAL_QUANTILE, axis=0)
    usual = OUTLIER * MAD_TO_STD * np.maximum(motion, _chatter(episodes, name))
    half_spike = np.divide(sizes, 2)
    # An axis whose ordinary motion is as large as half a spike cannot show one, so the others decide.
    decides = (usual < half_spike) | (usual == usual.min())
    flags = [(distance > np.maximum(half_spike, usual))[:, decides].all(1) for distance in distances]
    # On a shaking robot, a single axis may be left to decide, and it has jolts of its own.
    jolt = (np.concatenate(jolts) / sizes)[:, decides].min(1)
    return _Spikes(flags, np.concatenate(flags)[jolt <= max(1.0, np.median(jolt))])


def _chatter(episodes: Sequence[Readings], name: str) -> Values:
    """Return the swing of each axis that reverses at nearly every tick, as a stiff loop's limit cycle does.

    A running median of five lets that through. Noise reverses at only two ticks in three, and so gives zero.
    """
    triples = np.concatenate([_neighbourhoods(episode.sensors[name])[..., 1:-1] for episode in episodes])
    return np.quantile(np.abs(triples[..., 1] - np.median(triples, axis=-1)), 0.25, axis=0)


def _distance_and_jolt(episode: Readings, name: str) -> tuple[Values, Values]:
    """Return how far each sample sticks out, and how sharply the robot is known to have moved there."""
    values = episode.sensors[name].astype(float)
    if name != "joint_vel":
        return _from_median(values), np.zeros_like(values)
    # A true change of the velocity shows in the position too.
    from_position = np.gradient(episode.sensors["joint_pos"], episode.device_time, axis=0)
    mismatch = np.abs(_neighbourhoods(values) @ _SMOOTHING - from_position)
    distance = np.minimum(_from_median(values - from_position), 3 * mismatch)
    return distance, np.ptp(_neighbourhoods(from_position)[..., 1:-1], axis=-1)


def _neighbourhoods(values: Values) -> Values:
    """Return the samples around each one, (samples, axes, `_MEDIAN_TAPS`)."""
    side = _MEDIAN_TAPS // 2
    return sliding_window_view(np.pad(values, ((side, side), (0, 0)), "edge"), _MEDIAN_TAPS, 0)


def _from_median(values: Values) -> Values:
    return np.abs(values - np.median(_neighbourhoods(values), axis=-1))


def _measure_spikes(name: str, flags: Flags, robot: RobotSpec) -> Measurement:
    hits = int(flags.sum())
    declared = robot.sensors[name].spike_share if name in robot.sensors else 0.0
    evidence = f"{hits:,} of {len(flags):,} samples of {name} jump, and come straight back."
    return share_measurement(f"spikes:{name}", Cause("spikes", evidence=evidence), hits, len(flags), declared)


def _channels(
    episodes: Sequence[Readings], robot: RobotSpec, spikes: Mapping[str, list[Flags]]
) -> Iterator[_Channel]:
    """Yield a channel for each joint and each IMU axis, less the samples near a lost tick or a spike."""
    late = [sliding_window_view(irregular_steps(episode, robot), _TAPS - 1).any(1) for episode in episodes]
    regular = ~np.concatenate(late)
    for sensor_flags in spikes.values():
        regular &= ~np.concatenate([sliding_window_view(flags, _TAPS).any(1) for flags in sensor_flags])
    if regular.sum() < _FEWEST_SAMPLES / 2:
        return

    def with_rates(changes: list[Values], rate: str) -> tuple[Values, Values]:
        rates = np.concatenate([sliding_window_view(episode.sensors[rate], _TAPS, 0) for episode in episodes])
        inner = np.concatenate([change[1:-1] for change in changes])
        return inner[regular], rates[regular] * robot.period

    changes = [np.diff(episode.sensors["joint_pos"].astype(float), axis=0) for episode in episodes]
    change, rates = with_rates(changes, "joint_vel")
    for index, (name, joint) in enumerate(robot.joints.items()):
        noise = joint.noise, joint.velocity_noise * robot.period
        yield _Channel(name, change[:, index], rates[:, index], noise, joint.resolution)
    for orientation, gyro in imu_pairs(robot):
        changes = [turns(episode.sensors[orientation].astype(float)) for episode in episodes]
        change, rates = with_rates(changes, gyro)
        noise = robot.sensors[orientation].noise, robot.sensors[gyro].noise * robot.period
        for index, axis in enumerate("xyz"):
            yield _Channel(f"{orientation} about {axis}", change[:, index], rates[:, index], noise)
