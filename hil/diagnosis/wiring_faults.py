"""Reversed and swapped joints. Each tracks its own targets perfectly, so only the body's dynamics tell."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from deploy.recording.reader import AnyReadings, RecordedEpisode
from firmware_bridge.robot.spec import RobotSpec
from hil.diagnosis.cause import Cause
from hil.diagnosis.isolation import FaultIsolation
from hil.faults.catalogue import Fault
from hil.faults.wiring import channel_maps
from hil.stats import Values
from hil.sysid.core.parameters import ParameterSet
from hil.sysid.inverse_dynamics.contact_forces import at_stops
from hil.sysid.inverse_dynamics.fit import misfit_of, trajectory_of
from hil.sysid.inverse_dynamics.misfit import Gain
from sim_train.world.model import Model

_MOST_SWAPS = 100  # that are screened
_FINALISTS = 2  # mistakes that are then fitted
_SCREENED = 0.05  # the share of a fit's motion that screening uses
_VARIANCE_RATIO = 2.0  # of a joint's residual, that tells one fit from another
_BETTER = np.log(_VARIANCE_RATIO)  # as a `Gain`: as if one joint's unexplained variance had halved
_FAR_BETTER = 2 * _BETTER
_EARLY_TIMES = np.linspace(0, 2, 20)  # s into an episode, at which two runs' positions are compared
_GROSS = 0.4  # rad or m from the start pose: more than any placing explains


@dataclass(frozen=True)
class Rewiring:
    """A wiring mistake, with the model, the episodes and the fit as they are once it is undone."""

    cause: Cause
    parameters: ParameterSet
    episodes: list[RecordedEpisode]  # as a correctly wired robot would have read them
    isolation: FaultIsolation | None = None


def by_motion(
    as_read: FaultIsolation, episodes: Sequence[RecordedEpisode], approved_motion: Values | None
) -> Rewiring | None:
    """Find a wiring mistake. With it undone, the fit must be far better, or as good and free of faults.

    Args:
        as_read: The fit of the episodes as they were recorded.
        episodes: Those episodes.
        approved_motion: The `early_motion_of` an approved run, if there is one.
    """
    robot = as_read.fit.parameters.model.scene.robot
    finalists = [_refit(as_read, fault, gain) for fault, gain in _screen(as_read, episodes).items()]
    convincing = [candidate for candidate in finalists if _is_convincing(candidate, as_read)]
    if not convincing:
        return None

    def distance_at_start(candidate: _Candidate) -> float:
        undone = _undo(candidate.fault, episodes, robot)
        errors = (
            _start_errors(undone) if approved_motion is None else early_motion_of(undone) - approved_motion
        )
        return float(np.abs(errors).sum())

    # A robot and its mirror image move alike, so how its episodes began breaks a tie.
    best_gain = max(candidate.gain.total for candidate in convincing)
    tied = [candidate for candidate in convincing if candidate.gain.total > best_gain - _BETTER]
    best = min(tied, key=distance_at_start)
    mirrored = [candidate.fault for candidate in tied if candidate is not best]
    cause = _cause(best.fault, _evidence(as_read, best, mirrored))
    return Rewiring(cause, best.undone.fit.parameters, _undo(best.fault, episodes, robot), best.undone)


@dataclass(frozen=True)
class _Candidate:
    """A possible mistake, with a fit of the motion once it is undone."""

    fault: Fault
    undone: FaultIsolation
    gain: Gain  # of that fit, over the fit as read
    screening_gain: float  # what `_screen` gave it


def _screen(as_read: FaultIsolation, episodes: Sequence[RecordedEpisode]) -> dict[Fault, float]:
    """Try undoing each mistake on a little of the motion, with a healthy robot's values and no fit.

    Returns:
        The best few that gain enough to be worth a fit, each with its gain.
    """
    parameters = as_read.fit.parameters
    robot = parameters.model.scene.robot
    healthy = as_read.null_model.unbiased_centre
    sample = trajectory_of(parameters, episodes, _SCREENED) or as_read.fit.trajectory
    as_wired = misfit_of(parameters, sample, healthy)
    # Swapping two like motors also swaps their healthy differences, which by chance can fit far better.
    least_gains = {
        "joint_sign": _BETTER / 2,
        "joint_swap": _BETTER / 2 if as_read.excess > 1 else 2 * _FAR_BETTER,
    }
    gains = {}
    for fault in _mistakes(robot, _likeliest_swaps(as_read)):
        encoders, motors = channel_maps(robot, [fault])
        if not _could_start(parameters.model, episodes, encoders):
            continue
        undone = sample.rewired(encoders.T, motors.T)
        gain = misfit_of(_with_gains_swapped(parameters, fault), undone, healthy).gain_over(as_wired).total
        if gain > least_gains[fault.kind]:
            gains[fault] = gain
    best = sorted(gains, key=gains.__getitem__, reverse=True)[:_FINALISTS]
    return {fault: gains[fault] for fault in best}


def _refit(as_read: FaultIsolation, fault: Fault, screening_gain: float) -> _Candidate:
    """Fit the whole motion again with this mistake undone."""
    parameters = as_read.fit.parameters
    null_model = as_read.null_model
    encoders, motors = channel_maps(parameters.model.scene.robot, [fault])
    trajectory = as_read.fit.trajectory.rewired(encoders.T, motors.T)
    undone = FaultIsolation(_with_gains_swapped(parameters, fault), trajectory, null_model)
    return _Candidate(fault, undone, undone.fit.misfit.gain_over(as_read.fit.misfit), screening_gain)


def _is_convincing(candidate: _Candidate, as_read: FaultIsolation) -> bool:
    """Return whether two signs agree that this is the mistake.

    One is that undoing it halves the largest fault, and another that the motion then fits far better.
    """
    undone = candidate.undone
    gain = candidate.gain
    if _levels_a_sole(gain):
        return True
    fits_as_well = gain.total > -_BETTER
    explains = as_read.excess > 1 and fits_as_well and undone.excess < as_read.excess / 2
    # A robot that falls, or has a rough model, fits poorly however it is wired, but far better the right way.
    is_far_better = min(gain.total, candidate.screening_gain - _BETTER / 2) > _FAR_BETTER
    # A swap of two like joints can move a fault to where it no longer stands out, though it still shows.
    clears = undone.is_above_suspicion and not as_read.is_healthy
    if explains and (is_far_better or clears):
        return True
    return (explains or is_far_better) and _mends_joints(candidate.fault, as_read, undone)


def _levels_a_sole(gain: Gain) -> bool:
    """Return whether a standing foot now rocks half as far, and the whole fit is far better too."""
    return min(gain.soles, gain.total) > _FAR_BETTER


def _evidence(as_read: FaultIsolation, candidate: _Candidate, mirrored: Sequence[Fault]) -> str:
    """Say how much better the motion fits, and which other mistakes would fit it as well."""
    undone = candidate.undone
    evidence = f"With this undone, the motion fits {'far better' if undone.excess > 1 else 'with no fault'}. "
    if _levels_a_sole(candidate.gain):
        evidence += f"A foot that stands then rocks {np.exp(-candidate.gain.soles / 2):.0%} as far."
    else:
        before = as_read.fit.misfit.by_joint()
        after = undone.fit.misfit.by_joint()
        worst = int(np.argmax(before / after))
        joint = list(as_read.fit.parameters.model.scene.robot.joints)[worst]
        evidence += (
            f"What is unexplained of the forces on {joint} goes from {before[worst]:.0%} "
            f"to {after[worst]:.0%}."
        )
    if mirrored:
        others = " or ".join(map(str, mirrored))
        evidence += f" The motion fits {others} as well, and only its start speaks against that."
    return evidence


def _mends_joints(fault: Fault, as_read: FaultIsolation, undone: FaultIsolation) -> bool:
    """Whether undoing `fault` explains far more of the forces on a joint that it names, and spoils neither.

    Nor may it put one against a stop: the stop's unknown force would explain anything.
    Where a residual stands out, as on a robot that falls, any joint will do, if the worst fault shrinks.
    If that fault is another's, and so stays, the residual must at least stop standing out.
    """
    mended = undone.fit
    model = mended.parameters.model
    before = as_read.fit.misfit.by_joint()
    after = mended.misfit.by_joint()
    is_mended = before**2 > _VARIANCE_RATIO * after**2
    if as_read.has_large_residual:
        if undone.excess < as_read.excess:
            return bool(is_mended.any())
        if undone.has_large_residual:
            return False
    is_free = at_stops(model, mended.trajectory).mean(0) < 0.5
    is_named = [name in (fault.joint, fault.other) for name in model.scene.robot.joints]
    is_spoiled = after**2 > _VARIANCE_RATIO * before**2
    return bool(is_mended[is_named].any() and (is_free & ~is_spoiled)[is_named].all())


def early_motion_of(episodes: Sequence[RecordedEpisode]) -> Values:
    """Return the mean position through the start of these episodes, (times, joints)."""
    motions = []
    for episode in episodes:
        rows = episode.device_time.searchsorted(episode.device_time[0] + _EARLY_TIMES).clip(max=episode.steps)
        motions.append(episode.sensors["joint_pos"][rows])
    return np.mean(motions, axis=0)


def by_start_pose(parameters: ParameterSet, episodes: Sequence[RecordedEpisode]) -> Rewiring | None:
    """Find the one mistake whose undoing brings the readings back to their start poses.

    It is for a robot that read so wrongly that the firmware stopped it before there was anything to fit.
    """
    robot = parameters.model.scene.robot
    undone = {
        fault: _undo(fault, episodes, robot) for fault in _mistakes(robot, combinations(robot.joints, 2))
    }
    fault = min(undone, key=lambda mistake: _start_errors(undone[mistake]).sum())
    before = _start_errors(episodes).mean(0)
    after = _start_errors(undone[fault]).mean(0)
    if (before > _GROSS).sum() <= (after > _GROSS).sum():
        return None
    changed = before != after
    evidence = f"It read {before[changed].max():.2f} from its start, or {after[changed].max():.2f} if undone."
    return Rewiring(_cause(fault, evidence), _with_gains_swapped(parameters, fault), undone[fault])


def _cause(fault: Fault, evidence: str) -> Cause:
    return Cause(fault.kind, joint=fault.joint, other=fault.other, evidence=evidence)


def _likeliest_swaps(isolation: FaultIsolation) -> list[tuple[str, str]]:
    """Return the pairs of joints whose residuals have grown most."""
    growth = {joint.joint: joint.growth for joint in isolation.joint_residuals}
    return sorted(combinations(growth, 2), key=lambda pair: -growth[pair[0]] * growth[pair[1]])[:_MOST_SWAPS]


def _mistakes(robot: RobotSpec, swaps: Iterable[tuple[str, str]]) -> list[Fault]:
    """List a reversal of every joint, and these swaps."""
    signs = [Fault("joint_sign", joint=name) for name in robot.joints]
    return signs + [Fault("joint_swap", joint=first, other=second) for first, second in swaps]


def _with_gains_swapped(parameters: ParameterSet, fault: Fault) -> ParameterSet:
    """Two swapped motors run on each other's gains and limits, which the firmware holds."""
    scene = parameters.model.scene
    motors = dict(scene.robot.actuators)
    if fault.joint not in motors or fault.other not in motors:
        return parameters
    first, second = (
        motors[name].model_dump(include={"kp", "kd", "torque_limit"}) for name in (fault.joint, fault.other)
    )
    if first == second or any(bool(first[key]) != bool(second[key]) for key in first):
        return parameters
    motors[fault.joint] = motors[fault.joint].model_copy(update=second)
    motors[fault.other] = motors[fault.other].model_copy(update=first)
    return parameters.with_robot(scene.robot.model_copy(update={"actuators": motors}))


def _undo(fault: Fault, episodes: Sequence[RecordedEpisode], robot: RobotSpec) -> list[RecordedEpisode]:
    """Return the episodes with their readings, commands and starts as they would be without this mistake."""
    encoders, motors = channel_maps(robot, [fault])
    undone = []
    for episode in episodes:
        positions = encoders @ list(episode.measured_start.values())
        start = dict(zip(robot.joints, positions.tolist(), strict=True))
        command = episode.command @ motors.T
        undone.append(replace(rewired(episode, robot, [fault]), command=command, measured_start=start))
    return undone


def rewired(readings: AnyReadings, robot: RobotSpec, faults: Sequence[Fault]) -> AnyReadings:
    """Return the joints' readings as they would be without these mistakes, undone in this order."""
    sensors = dict(readings.sensors)
    for fault in faults:
        encoders, _ = channel_maps(robot, [fault])
        sensors |= {name: sensors[name] @ encoders.T for name in ("joint_pos", "joint_vel")}
    return replace(readings, sensors=sensors)


def _start_errors(episodes: Sequence[RecordedEpisode]) -> Values:
    """Return how far from its start pose each joint read, (episodes, joints).

    Angles are not wrapped, since a reversed joint can be a whole turn out.
    """
    errors = []
    for episode in episodes:
        wanted = episode.script.start
        errors.append([read - wanted.get(name, read) for name, read in episode.measured_start.items()])
    return np.abs(errors)


def _could_start(model: Model, episodes: Sequence[RecordedEpisode], encoders: Values) -> bool:
    """Return whether, read through `encoders`, the robot began within its joints' limits.

    Later, a miswired motor may well drive a joint past them.
    """
    start = encoders @ np.median([list(episode.measured_start.values()) for episode in episodes], axis=0)
    is_limited = model.mj.jnt_limited[model.joint_ids, None]
    stops = np.where(is_limited, model.mj.jnt_range[model.joint_ids], [-np.inf, np.inf])
    joints = model.scene.robot.joints.values()
    low, high = np.array([joint.range or stop for joint, stop in zip(joints, stops, strict=True)]).T
    return bool(((low - _GROSS <= start) & (start <= high + _GROSS)).all())
