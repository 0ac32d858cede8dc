"""Encoder offsets, from start poses that were set without the encoders. It needs no motion and no force."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deploy.recording.reader import Readings, RecordedEpisode
from firmware_bridge.robot.spec import RobotSpec
from hil.data.logs.signal_estimates import white_noise_std
from hil.diagnosis.cause import MOST_FAULTS, UNEXPLAINED, Cause
from hil.diagnosis.measurement import CheckedMeasurement, Measurement
from hil.stats import ABOVE_NOISE, Values
from hil.sysid.core.parameters import ParameterSet
from hil.sysid.inverse_dynamics.joint_forces import position_noise
from hil.sysid.model_error import NullModel, uniform_covariance
from sim_train.world.model import Model

_FEWEST_STEPS = 5  # of an episode, that show an encoder's noise


def check_offsets(
    model: Model, episodes: Sequence[RecordedEpisode], idle: Sequence[Readings] = ()
) -> tuple[list[Cause], list[Measurement]]:
    """Measure the encoder offset of each placed joint: one that a jig or marks set at its start poses.

    Returns:
        An unexplained cause if some joint's errors fit no one offset, and the others' offsets, largest first.
    """
    robot = model.scene.robot
    declared = position_noise(model) * max(1.0, robot.uncertainty.sensor_noise[1])
    runs = [readings for readings in (*episodes, *idle) if readings.steps >= _FEWEST_STEPS]
    seen = [white_noise_std(readings.sensors["joint_pos"]) for readings in runs]
    noises = np.maximum(declared, np.min(seen, axis=0)) if seen else declared
    inconsistent_offsets = []
    measurements = []
    for (name, joint), noise in zip(robot.joints.items(), noises.tolist(), strict=True):
        placed = [
            episode for episode in episodes if name in episode.placed_within and name in episode.script.start
        ]
        if not placed:
            continue
        errors = _errors(placed, robot, name)
        within = max(episode.placed_within[name] for episode in placed)
        size = float(errors.mean())
        if np.abs(errors - size).max() > 2 * within + ABOVE_NOISE * noise:
            evidence = (
                f"At the start poses, the encoder of {name} is out by {errors.min():.3g} to "
                f"{errors.max():.3g}, which no one offset explains. Check the placing, and run "
                "`driftgate calibrate`."
            )
            inconsistent_offsets.append(Cause(UNEXPLAINED, evidence=evidence))
            continue
        # A jig's error and an encoder's rounding may be the same each time, and so never average out.
        systematic_error = within + joint.resolution / 2
        how = f"to within {within:g}" if within else "exactly"
        starts = f"mean error at {len(placed)} start poses" if len(placed) > 1 else "error at one start pose"
        evidence = f"That is its {starts}, at which it was placed {how}."
        cause = Cause("encoder_offset", size, name, evidence, sliding=name in model.sliding_joints)
        healthy = robot.uncertainty.encoder_offset
        std = noise / len(placed) ** 0.5
        measurements.append(
            Measurement(
                f"placed:{name}",
                cause,
                std,
                healthy,
                0.0,
                less_is_harmless=False,
                systematic_error=systematic_error,
            )
        )
    return inconsistent_offsets[:1], sorted(measurements, key=lambda measurement: -abs(measurement.size))


def centred_on(
    offsets: Sequence[Cause], null_model: NullModel, parameters: ParameterSet, approved: Sequence[Measurement]
) -> NullModel:
    """Return the null model of a robot that is known to have these offsets, to within their intervals.

    An approved run's fit holds the offsets that it had, so its `approved` measurements are taken off.
    """
    names = [parameter.name for parameter in parameters.entries]
    before = {measurement.name: measurement.size for measurement in approved}
    shift, half_width = np.zeros((2, len(parameters)))
    for offset in offsets:
        index = names.index(f"encoder_offset:{offset.joint}")
        allowed_for = before.get(f"placed:{offset.joint}", null_model.unbiased_centre[index])
        shift[index] = (offset.size or 0.0) - allowed_for
        half_width[index] = ((offset.high or 0.0) - (offset.low or 0.0)) / 2
    return replace(
        null_model,
        centre=null_model.centre + shift,
        segments=[segment.shifted(shift) for segment in null_model.segments],
        half_width=null_model.half_width + half_width,
        covariance=null_model.covariance + uniform_covariance(half_width),
    )


def merge_offsets(offsets: Sequence[Cause], joints: int) -> list[Cause]:
    """Return one cause if all the `joints` that were measured have a like offset, or else the first few."""
    if len(offsets) == joints > 1:
        sizes, lows, highs = np.array([(offset.size, offset.low, offset.high) for offset in offsets]).T
        gap = lows.max() - highs.min()  # between the intervals that lie furthest apart
        if gap < highs.max() - lows.max():  # the gap is less than about one interval's width
            size, low, high = float(sizes.mean()), float(lows.min()), float(highs.max())
            return [replace(offsets[0], joint=None, size=size, low=low, high=high)]
    rest = ", ".join(str(offset.joint) for offset in offsets[MOST_FAULTS:])
    also = f" These are out too: {rest}." if rest else ""
    return [replace(offset, evidence=offset.evidence + also) for offset in offsets[:MOST_FAULTS]]


def is_already_named(fitted: Cause, offsets: Sequence[Cause]) -> bool:
    """Return whether a fitted cause only repeats an offset that the start poses showed."""
    return any(fitted.kind == offset.kind and fitted.joint in (offset.joint, None) for offset in offsets)


def unless_refuted(fitted: Cause, placed_offsets: Sequence[CheckedMeasurement]) -> Cause:
    """Return the fitted cause, or an unexplained one if it is an offset that the start poses rule out.

    Such an offset stands in for something else that the model lacks.
    """
    for placed in (offset.cause for offset in placed_offsets):
        if placed.is_like(fitted) and not (placed.low or 0) <= (fitted.size or 0) <= (placed.high or 0):
            evidence = (
                f"The motion is best fitted by an offset of {fitted.formatted(fitted.size)} "
                f"on {fitted.joint}, but the start poses show {placed.formatted(placed.size)}."
            )
            return Cause(UNEXPLAINED, evidence=evidence)
    return fitted


def _errors(episodes: Sequence[RecordedEpisode], robot: RobotSpec, name: str) -> Values:
    """Return a joint's reading less its start pose, by episode. With no stops, whole turns do not count."""
    errors = np.array([episode.measured_start[name] - episode.script.start[name] for episode in episodes])
    return errors if robot.joints[name].range else errors - np.round(errors / (2 * np.pi)) * 2 * np.pi
